// OpenPAI's rules for when a job is over and when it runs again. Every scheduler gets these.
#pragma once

#include <optional>
#include <string>

#include "jobs/job_status.h"
#include "jobs/spec/job_spec.h"

namespace rowmill {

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

// Nothing while the attempt goes on. To be asked after each task's end, for the first verdict
// stands.
std::optional<Verdict> Decide(const JobSpec& job, const JobStatus& status);

// Whether a task that has just failed runs again by itself.
bool RetriesTask(const RoleSpec& role, const TaskStatus& task);

enum class Retry { kNo, kCounted, kFree };
// `retries` is how many counted ones there have been.
Retry RetryAfter(const Verdict& verdict, const JobSpec& job, int64_t retries);

}  // namespace rowmill
