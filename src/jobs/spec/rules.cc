#include "jobs/spec/rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

namespace rowmill::jobs {
namespace {

std::optional<Verdict> DecideForRole(const RoleSpec& role, std::span<const TaskStatus> tasks) {
  const auto count = [&](State state) {
    return std::ranges::count(tasks, state, &TaskStatus::state);
  };
  const int64_t failed = count(State::kFailed);
  if (role.failures_to_fail && failed >= *role.failures_to_fail) {
    const TaskStatus& task = *std::ranges::find(tasks, State::kFailed, &TaskStatus::state);
    std::string reason = fmt::format("{} {}", task.name, task.reason);
    if (failed > 1)
      reason = fmt::format("{} tasks of role {} failed. {}", failed, role.name, reason);
    return Verdict{.state = State::kFailed,
                   .reason = reason,
                   .task = task.name,
                   .exit_status = task.exit_status};
  }
  const int64_t succeeded = count(State::kSucceeded);
  if (role.successes_to_succeed && succeeded >= *role.successes_to_succeed) {
    return Verdict{State::kSucceeded,
                   fmt::format("{} of the {} task{} of role {} succeeded", succeeded, role.count,
                               role.count == 1 ? "" : "s", role.name)};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Verdict> Decide(const JobSpec& job, const JobStatus& status) {
  std::span<const TaskStatus> rest = status.tasks;
  for (const RoleSpec& role : job.roles) {
    if (std::optional<Verdict> verdict = DecideForRole(role, rest.first(role.count)))
      return verdict;
    rest = rest.subspan(role.count);
  }
  if (!std::ranges::all_of(status.tasks, IsOver, &TaskStatus::state)) return std::nullopt;
  const auto failed = std::ranges::count(status.tasks, State::kFailed, &TaskStatus::state);
  if (failed == 0) return Verdict{State::kSucceeded, "every task succeeded"};
  return Verdict{
      State::kSucceeded,
      fmt::format("every task has ended, and the job allows the {} that failed", failed)};
}

Retry RetryAfter(const Verdict& verdict, const JobSpec& job, const JobStatus& status) {
  if (verdict.state == State::kStopped) return Retry::kNo;
  const int64_t retries = status.retries;
  if (verdict.is_disruption && status.attempt - retries <= kMostFreeRetries) return Retry::kFree;
  if (job.retries == JobSpec::kRerunForever) return Retry::kCounted;
  if (verdict.state == State::kSucceeded) return Retry::kNo;
  if (job.hopeless_status && verdict.exit_status == job.hopeless_status) return Retry::kNo;
  return job.retries == JobSpec::kRetryForever || retries < job.retries ? Retry::kCounted
                                                                        : Retry::kNo;
}

}  // namespace rowmill::jobs
