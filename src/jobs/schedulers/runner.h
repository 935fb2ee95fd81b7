// The interface through which a job's tasks are started and stopped.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "jobs/monitor/usage.h"
#include "jobs/spec/rules.h"

namespace rowmill::jobs {

struct TaskEvent {
  struct Waiting {
    std::string reason;
  };
  struct Started {
    std::string host;
    std::optional<int64_t> pid;
  };
  struct Exited {
    std::optional<int> status;  // Empty if the task was lost.
    std::string reason;
    bool was_killed = false;  // By a signal.
    bool can_run_again = true;
  };
  // The task has ended, and the scheduler runs it again by itself.
  struct Restarting {
    std::string reason;
    int64_t retries = 0;  // Those that the scheduler has counted.
  };

  size_t task = 0;
  // Figures are a reading. A Verdict ends the attempt, whatever the job's rules say.
  std::variant<Waiting, Started, Figures, Exited, Restarting, Verdict> what;
};

// The tasks of one attempt at a job. It reports what becomes of them, and decides nothing.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual void Start() = 0;
  // What has happened since the last call, in order. Waits for a fraction of a second at most.
  virtual std::vector<TaskEvent> Poll() = 0;
  // Runs a task that has exited again, at the same address, if Exited::can_run_again.
  virtual void Rerun(size_t /*task*/) {}
  // Ends the tasks, and returns when none is left. Throws an Error if it cannot reach them.
  virtual void Stop() = 0;
};

}  // namespace rowmill::jobs
