// Shows a task's metrics: to Prometheus on a port, and to its supervisor in a file.
#pragma once

#include <optional>
#include <string>
#include <thread>

#include "cluster/task.h"
#include "net/address.h"
#include "net/http_server.h"

namespace rowmill::cluster {

// In Prometheus's text format.
std::string RenderMetrics(TaskName task, const TaskStats& stats,
                          std::optional<double> running_seconds = std::nullopt);

// Serves /healthz and /metrics for as long as it lives.
class MetricsServer {
 public:
  MetricsServer(net::Address address, TaskName task, const TaskStats& stats);

 private:
  net::HttpServer server_;
};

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

}  // namespace rowmill::cluster
