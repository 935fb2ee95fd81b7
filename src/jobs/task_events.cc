#include "jobs/task_events.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace rowmill::jobs {
namespace {

std::optional<Verdict> ApplyExit(size_t number, const TaskEvent::Exited& exit, const JobSpec& job,
                                 JobStatus& status, Runner& runner) {
  TaskStatus& task = status.tasks[number];
  task.state = exit.status == 0 ? State::kSucceeded : State::kFailed;
  task.reason = exit.reason;
  task.exit_status = exit.status;
  status.Record(task, "left: it " + exit.reason);
  if (task.state == State::kSucceeded) return Decide(job, status);

  const RoleSpec& role = *std::ranges::find(job.roles, task.role, &RoleSpec::name);
  const bool has_left =
      role.may_leave &&
      (exit.was_killed || exit.status.value_or(Displaced::kExitStatus) == Displaced::kExitStatus);
  // If the job has retries for killed tasks, all such tasks share them.
  const bool shares_retries = (exit.was_killed || has_left) && job.killed_task_retries != 0;
  const int64_t used = shares_retries ? status.TaskRetries() : task.retries;
  const int64_t allowed = shares_retries ? job.killed_task_retries : role.task_retries;
  if (exit.can_run_again && used < allowed && has_left == role.may_leave) {
    log::Warning("{} {}; running it again (retry {} of {})", task.name, exit.reason, used + 1,
                 allowed);
    task.state = State::kWaiting;
    ++task.restarts;
    ++task.retries;
    runner.Rerun(number);
    return std::nullopt;
  }
  if (has_left) task.state = State::kStopped;
  std::optional<Verdict> verdict = Decide(job, status);
  if (has_left && exit.can_run_again) {
    log::Warning("{} {}; it is not replaced, since --max-restarts allows only {}", task.name,
                 exit.reason, allowed);
  } else if (!verdict || verdict->task != task.name) {
    log::Warning("{} {}", task.name, exit.reason);
  }
  return verdict;
}

}  // namespace

std::optional<Verdict> ApplyEvents(const std::vector<TaskEvent>& events, const JobSpec& job,
                                   JobStatus& status, Runner& runner) {
  for (const auto& [number, what] : events) {
    TaskStatus& task = status.tasks[number];
    if (const auto* waiting = std::get_if<TaskEvent::Waiting>(&what)) {
      if (std::exchange(task.reason, waiting->reason) != waiting->reason && !task.reason.empty())
        log::Info("{} is waiting: {}", task.name, task.reason);
    } else if (const auto* started = std::get_if<TaskEvent::Started>(&what)) {
      task.state = State::kRunning;
      task.reason.clear();
      task.exit_status.reset();
      task.host = started->host;
      task.pid = started->pid;
      status.Record(task, "joined, on " + task.host);
    } else if (const auto* restart = std::get_if<TaskEvent::Restarting>(&what)) {
      log::Warning("{} {}; it will run again", task.name, restart->reason);
      status.Record(task, "left: it " + restart->reason);
      task.state = State::kWaiting;
      task.reason = fmt::format("it {}, and will run again", restart->reason);
      task.retries = restart->retries;
      ++task.restarts;
    } else if (const auto* exit = std::get_if<TaskEvent::Exited>(&what)) {
      if (auto verdict = ApplyExit(number, *exit, job, status, runner)) return verdict;
    } else if (const auto* verdict = std::get_if<Verdict>(&what)) {
      return *verdict;
    }
  }
  return std::nullopt;
}

}  // namespace rowmill::jobs
