// Runs a job's tasks as child processes on this machine.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "api/meeting_place.h"
#include "base/os/process.h"
#include "cluster/task.h"

namespace rowmill::api {

struct LocalJob {
  std::vector<std::string> program;
  Invocation invocation;  // With --workers and --servers. Each task also gets its role and index.
  Variables variables;
  std::vector<cluster::TaskName> tasks;
  bool resizes = false;
  int64_t max_restarts = 0;
  cluster::Timeouts timeouts;
};

// Restarts a task that is killed or stays frozen, by the rules in jobs/spec/rules.h. No task
// outlives the calling thread, however that ends. Returns the chief's result, if it has one, or
// throws the first task's failure.
std::optional<CommandResult> RunLocalJob(LocalJob job);

}  // namespace rowmill::api
