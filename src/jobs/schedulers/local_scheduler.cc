// Tasks as processes of this machine.

#include "base/error.h"
#include "base/log.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "jobs/schedulers/agent_runner.h"
#include "jobs/schedulers/scheduler.h"
#include "jobs/supervisor.h"

namespace rowmill::jobs {
namespace {

// The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them.
std::vector<std::string> UsableGpus() {
  const char* visible = std::getenv(kVisibleGpus);
  if (visible == nullptr) {
    try {
      return GpuIndices(Capture(GpuQuery()).Output(20));
    } catch (const Error&) {
      return {};
    }
  }
  std::vector<std::string> gpus;
  for (const std::string_view name : Split(visible, ',')) {
    if (Trim(name).empty() || Trim(name).starts_with('-')) break;  // As CUDA does.
    gpus.emplace_back(Trim(name));
  }
  return gpus;
}

// Deals the GPUs out in turn, and starts again at the first if there are too few.
std::vector<Variables> ShareOutGpus(const JobSpec& job) {
  const std::vector<std::string> gpus =
      job.Total().gpus == 0 ? std::vector<std::string>() : UsableGpus();
  std::vector<Variables> variables;
  size_t next = 0;
  for (const TaskSpec& task : job.Tasks()) {
    std::vector<std::string> own(std::min<size_t>(task.role->resources.gpus, gpus.size()));
    for (std::string& gpu : own) gpu = gpus[next++ % gpus.size()];
    variables.push_back({{kVisibleGpus, Join(own, ",")}});
    // CUDA must number them as nvidia-smi did.
    if (!own.empty() && std::getenv(kVisibleGpus) == nullptr)
      variables.back()["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  }
  return variables;
}

void CompareWithMachine(const JobSpec& job) {
  const Resources total = job.Total();
  if (total.cpus > UsableCores()) {
    log::Warning("the job asks for {} CPUs and this machine has {}, so its tasks will share them",
                 total.cpus, UsableCores());
  }
  const uint64_t memory = MachineMemoryBytes();
  if (const auto asked = static_cast<uint64_t>(total.memory_mb) << 20; asked > memory) {
    log::Warning("the job asks for {} of memory and this machine has {}", FormatBytes(asked),
                 FormatBytes(memory));
  }
  if (const int64_t gpus = total.gpus == 0 ? 0 : std::ssize(UsableGpus()); total.gpus > gpus) {
    log::Warning("the job asks for {} GPU{} and this machine has {}, so its tasks will {}",
                 total.gpus, total.gpus == 1 ? "" : "s", gpus, gpus == 0 ? "run without" : "share");
  }
}

class Local final : public Scheduler {
 public:
  std::string Describe(JobSpec job, const JobFolder& /*folder*/) const override {
    CompareWithMachine(job);
    const std::vector<Variables> gpus = ShareOutGpus(job);
    std::string text;
    for (size_t number = 0; const TaskSpec& task : job.Tasks()) {
      text += fmt::format("# {}\n{}={} bash -c {}\n", task.name(), kVisibleGpus,
                          ShellQuoted(gpus[number++].at(kVisibleGpus)),
                          ShellQuoted(task.role->command));
    }
    return text;
  }

  void Submit(JobSpec job, const JobFolder& folder, bool detach) const override {
    CompareWithMachine(job);
    folder.Create(job);
    StartSupervisor(job, folder, folder.TryLockSpec(), detach);
  }

  JobStatus Check(const JobSpec& /*job*/, const JobFolder& folder) const override {
    const Descriptor unsupervised = folder.TryLockSpec();
    JobStatus status = folder.ReadStatus();
    if (unsupervised && !IsOver(status.state)) {
      status.End(State::kStopped, "its launcher or its supervisor was killed");
      RecordEnd(folder, status);
    }
    return status;
  }

  std::unique_ptr<Runner> MakeRunner(const JobSpec& job, const JobFolder& folder,
                                     const JobStatus& /*status*/) const override {
    return MakeAgentRunner(job, folder, ShareOutGpus(job));
  }
};

}  // namespace

const Scheduler& LocalScheduler() {
  static const Local local;
  return local;
}

}  // namespace rowmill::jobs
