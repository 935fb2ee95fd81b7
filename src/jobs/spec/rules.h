// The rules for when a job is over, and when it runs again. They are OpenPAI's, and hold under
// every scheduler and under the local launcher. task_events.h has those for one task.
#pragma once

#include <optional>
#include <string>

#include "jobs/job_status.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// How one attempt at a job ended.
struct Verdict {
  State state = State::kSucceeded;
  std::string reason;
  // The task whose failure decided it, and its exit status.
  std::string task;
  std::optional<int> exit_status;
  // The cluster took a task away, which is not the job's fault.
  bool is_disruption = false;
};

// Nothing while the attempt goes on. Call it after each task's end: the first verdict counts.
std::optional<Verdict> Decide(const JobSpec& job, const JobStatus& status);

// A cluster that takes tasks away more often than this is not going to let them finish.
inline constexpr int64_t kMostFreeRetries = 100;

enum class Retry { kNo, kCounted, kFree };
Retry RetryAfter(const Verdict& verdict, const JobSpec& job, const JobStatus& status);

}  // namespace rowmill::jobs
