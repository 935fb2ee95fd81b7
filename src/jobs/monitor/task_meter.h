// Measures what a task uses.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/os/clock.h"
#include "base/os/temporary_folder.h"
#include "jobs/monitor/usage.h"
#include "jobs/schedulers/process_tree.h"

namespace rowmill::jobs {

// Measures this process's descendants, as one task.
class TaskMeter {
 public:
  // `gpus` is the task's CUDA_VISIBLE_DEVICES.
  explicit TaskMeter(std::string gpus) : gpus_(std::move(gpus)) {}

  // Where the task's rowmill processes should keep their metrics.
  const std::string& metrics_folder() const { return metrics_folder_.path(); }
  Figures Read();

 private:
  struct Traffic {
    uint64_t sent = 0;
    uint64_t received = 0;
  };

  void AddTraffic(const std::vector<Descendant>& processes, Figures& reading);

  std::string gpus_;
  TemporaryFolder metrics_folder_;
  double started_at_ = Now();
  std::map<uint64_t, Traffic> sockets_;  // By inode, as last seen.
  Traffic total_;
};

}  // namespace rowmill::jobs
