#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cluster/task.h"

namespace rowmill {

struct LocalJob {
  // This program's arguments, --workers and --servers among them. Each task gets them, followed by
  // its role and index.
  std::vector<std::string> arguments;
  std::vector<std::string> variables;  // NAME=VALUE, beside this process's own.
  uint32_t workers = 1;
  uint32_t servers = 1;
  uint32_t graph_servers = 0;
  int64_t max_restarts = 0;
  Patience patience;
};

// Runs the tasks as child processes, restarting one that is killed or stays frozen. None outlives
// this process, however that ends. Returns the job's exit status; the tasks have said why.
int RunLocalJob(const LocalJob& job);

}  // namespace rowmill
