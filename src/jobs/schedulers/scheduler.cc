#include "jobs/schedulers/scheduler.h"

#include "base/error.h"
#include "base/os/plain_files.h"
#include "base/os/process.h"
#include "base/text.h"
#include "jobs/supervisor.h"

namespace rowmill::jobs {

const Scheduler& Scheduler::Named(const std::string& name) {
  if (name == "local") return LocalScheduler();
  if (name == "slurm") return SlurmScheduler();
  if (name == "kubernetes") return KubernetesScheduler();
  throw InputError("'{}' is not a scheduler", Printable(name));
}

std::vector<std::string> Scheduler::Names() { return {"local", "slurm", "kubernetes"}; }

void Scheduler::SubmitOrRecordFailure(const JobFolder& folder, FunctionRef<void()> submit) try {
  submit();
} catch (const Error& error) {
  JobStatus status = folder.ReadStatus();
  status.End(State::kFailed, error.what());
  RecordEnd(folder, status);
  throw;
}

void Scheduler::StartSupervisor(const JobSpec& job, const JobFolder& folder,
                                const Descriptor& locked_spec, bool detach) {
  if (!locked_spec) return;  // Another command has just started one.
  Process({.arguments = WithArguments(job.program, {"job", "supervise", folder.path()}),
           .input = locked_spec.get(),
           .errors = OpenForAppending(folder.EventsPath()).get(),
           .dies_with_parent = !detach})
      .Release();
}

}  // namespace rowmill::jobs
