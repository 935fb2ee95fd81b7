// The state of a job and of each of its tasks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fields.h"
#include "jobs/monitor/usage.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// Of a job or a task. kStopped means that it was ended from outside, whatever its exit status.
enum class State { kWaiting, kRunning, kSucceeded, kFailed, kStopped };

constexpr bool IsOver(State state) { return state != State::kWaiting && state != State::kRunning; }
const char* NameOf(State state);
void to_json(Json& json, State state);
void from_json(const Json& json, State& state);

struct TaskStatus {
  std::string name;
  std::string role;
  int64_t index = 0;
  State state = State::kWaiting;
  std::string reason;  // Why it waits, or how it ended: "exited with status 3".
  std::optional<int> exit_status;
  std::string host;
  std::optional<int64_t> pid;
  int64_t restarts = 0;  // Over the whole job.
  int64_t retries = 0;   // Of this task alone, in this attempt.
  Figures usage;
};
ROWMILL_JSON_FIELDS(TaskStatus, name, role, index, state, reason, exit_status, host, pid, restarts,
                    retries, usage)

// A task has joined its job, or has left it.
struct Change {
  double time = 0;
  std::string task;
  std::string what;
};
ROWMILL_JSON_FIELDS(Change, time, task, what)

// This is also what --json prints.
struct JobStatus {
  std::string name;
  std::string scheduler;
  std::string scheduler_id;
  State state = State::kWaiting;
  std::string reason;
  std::string failed_task;  // The one whose failure ended the job.
  std::string bottleneck;
  int64_t attempt = 0;  // Runs of the whole job so far.
  int64_t retries = 0;  // Those of them that were counted against the job's retries.
  double submitted_at = 0;
  std::optional<double> ended_at;
  std::vector<TaskStatus> tasks;
  std::vector<Change> history;  // The latest changes.

  // For a job that has just been submitted.
  static JobStatus Of(const JobSpec& job);
  // Of all the tasks together, in this attempt.
  int64_t TaskRetries() const;
  void Record(const TaskStatus& task, std::string what);
  // Marks the tasks that have not ended as stopped.
  void StopTasks();
  void End(State end, std::string why);
};
ROWMILL_JSON_FIELDS_WITH_DEFAULTS(JobStatus, name, scheduler, scheduler_id, state, reason,
                                  failed_task, bottleneck, attempt, retries, submitted_at, ended_at,
                                  tasks, history)

}  // namespace rowmill::jobs
