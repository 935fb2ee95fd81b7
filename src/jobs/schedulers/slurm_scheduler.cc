// The batch script is the supervisor, and each task is a job step. So a job needs nothing of the
// machine that submitted it, and a requeued one carries on from its folder.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/membership/discovery.h"
#include "jobs/schedulers/agent_runner.h"
#include "jobs/schedulers/scheduler.h"
#include "jobs/schedulers/slurm_script.h"
#include "jobs/supervisor.h"

namespace rowmill::jobs {
namespace {

constexpr double kCommandTimeout = 120;
constexpr std::array kEndStates = {"BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE", "FAILED",
                                   "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"};

struct QueueEntry {
  std::string state;  // Empty if Slurm has forgotten the job.
  std::string reason;

  bool has_ended() const { return state.empty() || std::ranges::count(kEndStates, state) != 0; }
};

// `id` is as sbatch gives it: NUMBER, or NUMBER;CLUSTER. The variables that start with `filters`
// are kept from the command: with a user's SQUEUE_PARTITION, say, a live job would seem to be gone.
std::string RunOnJob(std::vector<std::string> command, const char* filters, const std::string& id) {
  const std::vector<std::string_view> parts = Split(id, ';');
  if (parts.size() > 1) command.insert(command.begin() + 1, fmt::format("--clusters={}", parts[1]));
  command.emplace_back(parts[0]);
  return Capture(command, "", filters).Output(kCommandTimeout);
}

QueueEntry Query(const std::string& id) try {
  const std::string listing =
      RunOnJob({"squeue", "--noheader", "--states=all", "--format=%T|%r", "--jobs"}, "SQUEUE_", id);
  for (const std::string_view line : Split(listing, '\n')) {
    if (const std::vector<std::string_view> cells = Split(line, '|'); cells.size() == 2)
      return {std::string(cells[0]), std::string(cells[1])};
  }
  return {};
} catch (const Error& error) {
  if (std::string_view(error.what()).find("Invalid job id") == std::string_view::npos) throw;
  return {};
}

SlurmCluster AskCluster() try {
  return SlurmCluster::Parse(
      Capture({"sinfo", "--noheader", "--Node", fmt::format("--format={}", SlurmCluster::kFormat)})
          .Output(20));
} catch (const Error&) {
  return {};  // A dry run needs no cluster, and sbatch will say what is wrong with one.
}

std::string ScriptFor(JobSpec& job, const JobFolder& folder) {
  const SlurmCluster cluster = AskCluster();
  if (!cluster.counts_memory)
    log::Warning("this Slurm does not count memory, so none is asked for");
  if (!cluster.counts_gpus && job.Total().gpus != 0)
    log::Warning("this Slurm has no GPUs to give out, so none is asked for");
  const SlurmPlan plan = PlanForSlurm(job, cluster);
  job = plan.job;
  return BatchScript(plan, folder.path());
}

// Slurm fills in %j and the like, unless the name has a backslash. Then it only removes escapes.
std::string AsOutputName(const std::string& path) {
  const char special = path.find('\\') == std::string::npos ? '%' : '\\';
  std::string name;
  for (const char c : path) name.append(c == special ? 2 : 1, c);
  return name;
}

class Slurm final : public Scheduler {
 public:
  std::string Describe(JobSpec job, const JobFolder& folder) const override {
    return ScriptFor(job, folder);
  }

  void Submit(JobSpec job, const JobFolder& folder, bool /*detach*/) const override {
    const std::string script = ScriptFor(job, folder);
    folder.Create(job);
    SubmitOrRecordFailure(folder, [&] {
      const std::string id = Capture({"sbatch", "--parsable", "--open-mode=append",
                                      "--output=" + AsOutputName(folder.EventsPath())},
                                     script)
                                 .Output(kCommandTimeout);
      // A site's wrapper may talk first.
      const std::string_view last = Trim(id).substr(Trim(id).find_last_of(" \n") + 1);
      if (last.empty() || !IsDigit(last[0]))
        throw Error("sbatch gave '{}' and not a job's number", Printable(id));
      folder.WriteSchedulerId(std::string(last));
    });
  }

  JobStatus Check(const JobSpec& /*job*/, const JobFolder& folder) const override {
    JobStatus status = folder.ReadStatus();
    if (status.scheduler_id.empty() && WallTime() < status.submitted_at + kCommandTimeout)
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
    if (!status.scheduler_id.empty()) RunOnJob({"scancel"}, "SCANCEL_", status.scheduler_id);
  }

  std::unique_ptr<Runner> MakeRunner(const JobSpec& job, const JobFolder& folder,
                                     const JobStatus& status) const override {
    // The script may have been submitted by hand.
    if (status.scheduler_id.empty())
      folder.WriteSchedulerId(cluster::ProcessVariable("SLURM_JOB_ID"));
    std::vector<Variables> variables;
    for (const TaskSpec& task : job.Tasks()) {
      // A step without GPUs would inherit the batch script's list.
      variables.emplace_back();
      if (task.role->resources.gpus == 0) variables.back()[kVisibleGpus] = "";
    }
    return MakeAgentRunner(job, folder, std::move(variables));
  }

  // Slurm changes a job's state before it signals the tasks, and signals them in no fixed order.
  bool IsTakingJobAway() const override {
    // The same round of signals may kill the first squeue.
    for (int tries = 0; tries < 2; ++tries) {
      try {
        const QueueEntry entry = Query(cluster::ProcessVariable("SLURM_JOB_ID"));
        return entry.has_ended() || entry.state == "COMPLETING" || entry.state == "PENDING" ||
               entry.state.starts_with("REQUEUE");
      } catch (const Error& error) {
        if (tries != 0) log::Warning("{}", error.what());
      }
    }
    return false;
  }
};

}  // namespace

const Scheduler& SlurmScheduler() {
  static const Slurm slurm;
  return slurm;
}

}  // namespace rowmill::jobs
