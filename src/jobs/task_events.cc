#include "jobs/task_events.h"

#include <utility>

#include "base/log.h"

namespace rowmill::jobs {
namespace {

std::optional<Verdict> ApplyExit(size_t number, const TaskEvent::Exited& exit, const JobSpec& job,
                                 JobStatus& status, Runner& runner) {
  TaskStatus& task = status.tasks[number];
  task.state = exit.status == 0 ? State::kSucceeded : State::kFailed;
  task.reason = exit.reason;
  task.exit_status = exit.status;
  if (task.state == State::kSucceeded) return Decide(job, status);

  const auto [used, allowed] = BudgetFor(task, exit.was_killed, job, status);
  if (exit.can_run_again && used < allowed) {
    log::Warning("{} {}; running it again (retry {} of {})", task.name, exit.reason, used + 1,
                 allowed);
    task.state = State::kWaiting;
    ++task.restarts;
    ++task.retries;
    runner.Rerun(number);
    return std::nullopt;
  }
  std::optional<Verdict> verdict = Decide(job, status);
  if (!verdict || verdict->task != task.name) log::Warning("{} {}", task.name, exit.reason);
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
    } else if (const auto* exit = std::get_if<TaskEvent::Exited>(&what)) {
      if (auto verdict = ApplyExit(number, *exit, job, status, runner)) return verdict;
    } else if (const auto* verdict = std::get_if<Verdict>(&what)) {
      return *verdict;
    }
  }
  return std::nullopt;
}

}  // namespace rowmill::jobs
