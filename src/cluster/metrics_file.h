// Writes a task's metrics where its supervisor can read them.
#pragma once

#include <thread>

#include "cluster/task.h"

namespace rowmill {

// Names a folder in which a launcher wants its task's metrics.
inline constexpr const char* kMetricsFolderVariable = "ROWMILL_METRICS_DIR";

// Keeps a task's metrics in a file of that folder, if there is one, and leaves their last values
// there. Unlike a port, a file needs no reserving and can be read when the process has gone.
class MetricsFile {
 public:
  MetricsFile(TaskName task, const TaskStats& stats);

 private:
  std::jthread thread_;
};

}  // namespace rowmill
