// The settings of a job's tasks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"

namespace rowmill::cluster {

// How a task guards itself and is watched. A standing server has these too.
struct TaskOptions {
  std::string listen;
  std::optional<double> timeout;
  std::string key_file;
  bool insecure = false;
  std::string metrics;

  OptionList List();
};

struct ClusterOptions {
  static constexpr int64_t kDefaultRestarts = 5;

  std::optional<CountRange> workers;
  std::optional<int64_t> servers;
  std::optional<int64_t> graph_servers;
  std::string mode;
  std::optional<int64_t> staleness;
  std::optional<int64_t> max_restarts;
  std::vector<std::string> ps_hosts;
  std::vector<std::string> worker_hosts;
  std::string job_name;
  std::optional<int64_t> task_index;
  TaskOptions task;

  bool resizes() const { return workers && workers->least; }

  // Scoring has no modes, and does not restart.
  OptionList List(bool for_training, bool for_graph = false);
};

}  // namespace rowmill::cluster
