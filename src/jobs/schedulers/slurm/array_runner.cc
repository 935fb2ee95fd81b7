#include "jobs/schedulers/slurm/array_runner.h"

#include <sys/wait.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/os/clock.h"
#include "jobs/schedulers/slurm/slurm_commands.h"
#include "jobs/schedulers/slurm/slurm_script.h"

namespace rowmill::jobs {
namespace {

constexpr double kLongestListInterval = 10;
constexpr double kStopSeconds = 15;  // Beyond the job's grace.

class ArrayRunner final : public Runner {
 public:
  ArrayRunner(const JobSpec& job, const JobFolder& folder, const JobStatus& status,
              Variables variables)
      : job_(job),
        folder_(folder),
        status_(status),
        variables_(std::move(variables)),
        arrays_(job.roles.back().count) {}

  void Start() override {
    std::ranges::fill(arrays_, Submit(fmt::format("0-{}", arrays_.size() - 1)));
  }

  std::vector<TaskEvent> Poll() override try {
    std::vector<TaskEvent> events;
    if (Now() < list_at_) return events;
    // Changes come together, so the looks grow rarer while nothing happens.
    list_at_ = Now() + std::clamp((Now() - changed_at_) / 10, 0.5, kLongestListInterval);
    for (const std::vector<std::string>& row : List()) {
      const auto index = static_cast<size_t>(std::atoll(row[kIndex].c_str()));
      if (index < arrays_.size() && row[kArray] == arrays_[index]) Compare(index, row, events);
    }
    if (!events.empty()) changed_at_ = Now();
    return events;
  } catch (const Error& error) {
    log::InfoOnce(fmt::format("{}; trying again", error.what()));
    return {};
  }

  void Rerun(size_t task) override {
    arrays_[task - first_] = Submit(std::to_string(task - first_));
  }

  void Stop() override {
    Scancel(selection_);
    const auto has_ended = [](const auto& row) { return IsEndState(row[kState]); };
    const double deadline = Now() + job_.grace_seconds + kStopSeconds;
    while (!std::ranges::all_of(List(), has_ended) && Now() < deadline) Sleep(0.5);
  }

 private:
  enum Field { kArray, kIndex, kState, kReason, kHost, kWaitStatus };

  std::vector<std::vector<std::string>> List() const {
    return Squeue(selection_,
                  {"ArrayJobID", "ArrayTaskID", "State", "Reason", "NodeList", "exit_code"});
  }

  std::string Submit(const std::string& indexes) const {
    const std::string id =
        Sbatch(ArrayScript(job_, name_, indexes, variables_, folder_.path()), folder_.EventsPath());
    return id.substr(0, id.find(';'));
  }

  void Compare(size_t index, const std::vector<std::string>& row, std::vector<TaskEvent>& events) {
    const size_t task = first_ + index;
    const TaskStatus& known = status_.tasks[task];
    const std::string& state = row[kState];
    if (IsOver(known.state) || state == "COMPLETING") return;
    if (state == "RUNNING") {
      if (known.state == State::kWaiting) events.push_back({task, TaskEvent::Started{row[kHost]}});
    } else if (IsEndState(state)) {
      const TaskEvent::Exited exit = ExitOf(state, std::atoi(row[kWaitStatus].c_str()));
      // Slurm requeues a job only for some of the ways in which it takes a node back.
      if (state == "CANCELLED" || (exit.status != Displaced::kExitStatus && exit.status))
        return events.push_back({task, exit});
      Rerun(task);
      events.push_back({task, TaskEvent::Restarting{exit.reason, known.retries}});
    } else if (known.state == State::kRunning) {
      events.push_back({task, TaskEvent::Restarting{"was requeued by Slurm", known.retries}});
    } else if (const std::string why = fmt::format("Slurm has it as {} ({})", state, row[kReason]);
               why != known.reason) {
      events.push_back({task, TaskEvent::Waiting{why}});
    }
  }

  static TaskEvent::Exited ExitOf(const std::string& state, int wait_status) {
    const bool was_killed = WIFSIGNALED(wait_status) || state == "OUT_OF_MEMORY";
    const int status =
        was_killed ? ProcessExit::kSignalBase + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
    if (state == "COMPLETED" || state == "FAILED" || state == "OUT_OF_MEMORY") {
      return {.status = status,
              .reason = fmt::format("exited with status {} ({})", status, state),
              .was_killed = was_killed};
    }
    return {.reason = "was ended by Slurm as " + state, .can_run_again = false};
  }

  const JobSpec& job_;
  const JobFolder& folder_;
  const JobStatus& status_;
  const Variables variables_;
  const std::string name_ =
      fmt::format("{}-{}-{}", job_.name, job_.roles.back().name, job_.id.substr(0, 8));
  const std::vector<std::string> selection_ = {"--name=" + name_, "--user=" + job_.user};
  std::vector<std::string> arrays_;  // For each task, the id of the array that now has it.
  const size_t first_ = status_.tasks.size() - arrays_.size();
  double changed_at_ = Now();
  double list_at_ = 0;
};

}  // namespace

std::unique_ptr<Runner> MakeArrayRunner(const JobSpec& job, const JobFolder& folder,
                                        const JobStatus& status, const Variables& variables) {
  return std::make_unique<ArrayRunner>(job, folder, status, variables);
}

}  // namespace rowmill::jobs
