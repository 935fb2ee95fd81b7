#include "api/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <memory>
#include <utility>

#include "base/log.h"
#include "base/os/clock.h"
#include "base/os/interrupt.h"
#include "base/os/temporary_folder.h"
#include "jobs/task_events.h"

namespace rowmill::api {
namespace {

// Runs the tasks as children that share this process's terminal.
class ChildRunner final : public jobs::Runner {
 public:
  explicit ChildRunner(const LocalJob& job) : job_(job), children_(job.tasks.size()) {}

  void Start() override {
    for (size_t task = 0; task < children_.size(); ++task) Rerun(task);
  }

  std::vector<jobs::TaskEvent> Poll() override {
    Sleep(0.005);
    const bool forwards = InterruptRequested() && !std::exchange(has_forwarded_, true);
    std::vector<jobs::TaskEvent> events;
    for (size_t task = 0; task < children_.size(); ++task) {
      if (children_[task] == nullptr) continue;
      if (forwards) children_[task]->Signal(SIGTERM);
      KillIfFrozen(task);
      const std::optional<ProcessExit> exit = children_[task]->Poll();
      if (!exit) continue;
      children_[task].reset();
      events.push_back({task, jobs::TaskEvent::Exited{.status = exit->status,
                                                      .reason = exit->reason,
                                                      .was_killed = exit->was_killed,
                                                      .can_run_again = !InterruptRequested()}});
    }
    return events;
  }

  void Rerun(size_t task) override {
    const auto [role, index] = job_.tasks[task];
    // Among the `ps` tasks, the graph servers come after the others.
    const auto first =
        role == cluster::Role::kGraphServer
            ? std::ranges::count(job_.tasks, cluster::Role::kServer, &cluster::TaskName::role)
            : 0;
    children_[task] = std::make_unique<Process>(ProcessOptions{
        .arguments = WithArguments(
            job_.program, {"task", "--job_name", role == cluster::Role::kWorker ? "worker" : "ps",
                           "--task_index", std::to_string(first + index)}),
        .variables = job_.variables,
        .input = STDIN_FILENO,
        .output = STDOUT_FILENO,
        .errors = STDERR_FILENO,
        .shares_terminal = true});
  }

  // Any worker's success is the job's, but the chief may still be writing its result.
  void AwaitResult(const MeetingPlace& meeting_place) {
    const double deadline = Now() + job_.timeouts.timeout;
    while (Now() < deadline && has_running() && !meeting_place.ReadResult()) Poll();
  }

  // Tasks hear from each other that the job is over, and get a moment to exit by themselves.
  void Stop() override {
    const double deadline = Now() + job_.timeouts.poll();
    while (Now() < deadline && has_running()) Poll();
    children_.clear();
  }

 private:
  bool has_running() const {
    return std::ranges::any_of(children_, [](const auto& child) { return child != nullptr; });
  }

  void KillIfFrozen(size_t task) {
    Process& child = *children_[task];
    const double limit = job_.timeouts.notice();
    if (Now() <= child.frozen_since().value_or(HUGE_VAL) + limit) return;
    log::Warning("{} has been frozen for {:.0f} s", job_.tasks[task].ToString(), limit);
    child.Signal(SIGKILL);
    while (!child.Poll()) Sleep(0.005);
  }

  const LocalJob& job_;
  std::vector<std::unique_ptr<Process>> children_;  // Null for a task that has exited.
  bool has_forwarded_ = false;
};

}  // namespace

std::optional<CommandResult> RunLocalJob(LocalJob job) {
  const TemporaryFolder folder;
  const MeetingPlace meeting_place(folder.path());
  meeting_place.WriteInvocation(job.invocation);
  job.variables[MeetingPlace::kVariable] = folder.path();

  // Each task is a role of its own. The chief's success is the job's, and so is any task's failure.
  jobs::JobSpec rules{.killed_task_retries = job.max_restarts};
  jobs::JobStatus status;
  for (const cluster::TaskName& task : job.tasks) {
    const bool may_leave = job.resizes && task.role == cluster::Role::kWorker;
    rules.roles.push_back({.name = task.ToString(), .may_leave = may_leave});
    if (task == cluster::TaskName() || may_leave) rules.roles.back().successes_to_succeed = 1;
    status.tasks.push_back({.name = task.ToString(), .role = task.ToString()});
  }

  ChildRunner runner(job);  // It kills the tasks that are left before the folder is removed.
  runner.Start();
  std::optional<jobs::Verdict> verdict;
  while (!verdict) verdict = jobs::ApplyEvents(runner.Poll(), rules, status, runner);
  // A task that was killed has told nobody, so the others would not exit.
  if (verdict->exit_status > ProcessExit::kSignalBase) {
    if (status.TaskRetries() == 0) throw Error("{}", verdict->reason);
    throw Error("{}, after {} restarts. Add --resume to go on from the last checkpoint",
                verdict->reason, status.TaskRetries());
  }
  if (job.resizes && verdict->state == jobs::State::kSucceeded) runner.AwaitResult(meeting_place);
  runner.Stop();
  if (verdict->state == jobs::State::kSucceeded) return meeting_place.ReadResult();
  meeting_place.RethrowFailure();
  throw Error("{}", verdict->reason);
}

}  // namespace rowmill::api
