// The batch script is the supervisor, and each task is a job step. So a job needs nothing of the
// machine that submitted it, and a requeued one carries on from its folder.

#include "base/error.h"
#include "base/log.h"
#include "base/os/clock.h"
#include "base/os/interrupt.h"
#include "base/os/process.h"
#include "base/text.h"
#include "jobs/schedulers/agent_runner.h"
#include "jobs/schedulers/scheduler.h"
#include "jobs/schedulers/slurm/array_runner.h"
#include "jobs/schedulers/slurm/slurm_commands.h"
#include "jobs/schedulers/slurm/slurm_script.h"
#include "jobs/supervisor.h"

namespace rowmill::jobs {
namespace {

struct QueueEntry {
  std::string state;  // Empty if Slurm has forgotten the job.
  std::string reason;
  bool is_being_preempted = false;

  bool has_ended() const { return state.empty() || IsEndState(state); }
};

// `id` is as Sbatch gives it. The flags are followed by the job's number.
std::vector<std::string> Select(const std::string& id, std::vector<std::string> flags) {
  const std::vector<std::string_view> parts = Split(id, ';');
  if (parts.size() > 1) flags.insert(flags.begin(), fmt::format("--clusters={}", parts[1]));
  flags.emplace_back(parts[0]);
  return flags;
}

QueueEntry Query(const std::string& id) {
  QueueEntry entry;
  // A heterogeneous job has a line for each component, and any of them may be preempted.
  for (const auto& row : Squeue(Select(id, {"--jobs"}), {"State", "Reason", "PreemptTime"})) {
    if (entry.state.empty()) entry = {.state = row[0], .reason = row[1]};
    entry.is_being_preempted |= row[0] == "RUNNING" && !row[2].empty() && IsDigit(row[2][0]);
  }
  return entry;
}

SlurmCluster AskCluster() try {
  const std::vector<std::string> command = {"sinfo", "--noheader", "--Node",
                                            fmt::format("--format={}", SlurmCluster::kFormat)};
  SlurmCluster cluster = SlurmCluster::Parse(Capture(command, "", {"SINFO_"}).Output(20));
  if (const std::string chosen = ProcessVariable("SBATCH_PARTITION"); !chosen.empty())
    cluster.usual_partition = chosen;
  return cluster;
} catch (const Error&) {
  return {};  // A dry run needs no cluster, and sbatch will say what is wrong with one.
}

std::string ScriptFor(JobSpec& job, const JobFolder& folder) {
  const SlurmCluster cluster = AskCluster();
  if (!cluster.counts_memory)
    log::Warning("this Slurm does not count memory, so none is asked for");
  if (!cluster.counts_gpus && job.Total().gpus != 0)
    log::Warning("this Slurm has no GPUs to give out, so none is asked for");
  const std::string directives = PlanForSlurm(job, cluster);
  return BatchScript(job, directives, folder.path());
}

class Slurm final : public Scheduler {
 public:
  std::string Describe(JobSpec job, const JobFolder& folder) const override {
    return ScriptFor(job, folder);
  }

  void Submit(JobSpec job, const JobFolder& folder, bool /*detach*/) const override {
    const std::string script = ScriptFor(job, folder);
    folder.Create(job);
    SubmitOrRecordFailure(folder,
                          [&] { folder.WriteSchedulerId(Sbatch(script, folder.EventsPath())); });
  }

  JobStatus Check(const JobSpec& /*job*/, const JobFolder& folder) const override {
    JobStatus status = folder.ReadStatus();
    if (status.scheduler_id.empty() && WallTime() < status.submitted_at + kSlurmTimeout)
      return status;
    const QueueEntry entry =
        status.scheduler_id.empty() ? QueueEntry() : Query(status.scheduler_id);
    status = folder.ReadStatus();
    if (IsOver(status.state) || entry.state == "RUNNING" || entry.state == "COMPLETING")
      return status;
    if (entry.has_ended()) {
      status.End(
          entry.state == "CANCELLED" || folder.IsStopRequested() ? State::kStopped : State::kFailed,
          entry.state.empty() ? "Slurm no longer knows it" : "Slurm ended it as " + entry.state);
      RecordEnd(folder, status);
    } else {
      status.state = State::kWaiting;
      status.reason = fmt::format("Slurm has it as {}", entry.state);
      if (entry.reason != "None") status.reason += fmt::format(" ({})", entry.reason);
    }
    return status;
  }

  double check_interval() const override { return 20; }

  void Cancel(const JobStatus& status) const override {
    if (!status.scheduler_id.empty()) Scancel(Select(status.scheduler_id, {}));
  }

  std::unique_ptr<Runner> MakeRunner(const JobSpec& job, const JobFolder& folder,
                                     const JobStatus& status) const override {
    // The script may have been submitted by hand.
    if (status.scheduler_id.empty()) folder.WriteSchedulerId(ProcessVariable("SLURM_JOB_ID"));
    std::vector<Variables> variables;
    for (const TaskSpec& task : job.Tasks()) {
      if (task.role->may_leave) break;
      // A step without GPUs would inherit the batch script's list.
      variables.emplace_back();
      if (task.role->resources.gpus == 0) variables.back()[kVisibleGpus] = "";
    }
    RunnerForRest rest;
    if (job.roles.back().may_leave)
      rest = [&](const Variables& shared) { return MakeArrayRunner(job, folder, status, shared); };
    return MakeAgentRunner(job, folder, std::move(variables), rest);
  }

  // Slurm changes a job's state, or notes that its grace time has begun, before it signals the
  // tasks. It signals them in no fixed order.
  bool IsTakingJobAway() const override {
    // The same round of signals may kill the first squeue.
    for (int tries = 0; tries < 2; ++tries) {
      try {
        const QueueEntry entry = Query(ProcessVariable("SLURM_JOB_ID"));
        return entry.has_ended() || entry.is_being_preempted || entry.state == "COMPLETING" ||
               entry.state == "PENDING" || entry.state.starts_with("REQUEUE");
      } catch (const Error& error) {
        if (tries != 0) log::Warning("{}", error.what());
      }
    }
    return false;
  }

  // A job that ends by itself within its grace time is not requeued.
  void AwaitRemoval() const override {
    while (!InterruptRequested()) Sleep(0.1);
  }
};

}  // namespace

const Scheduler& SlurmScheduler() {
  static const Slurm slurm;
  return slurm;
}

}  // namespace rowmill::jobs
