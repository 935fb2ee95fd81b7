// Shows a task's metrics to Prometheus.
#pragma once

#include <optional>
#include <string>

#include "cluster/task.h"
#include "net/address.h"
#include "net/http_server.h"

namespace rowmill {

// In Prometheus's text format.
std::string RenderMetrics(TaskName task, const TaskStats& stats,
                          std::optional<double> running_seconds = std::nullopt);

// Serves /healthz and /metrics for as long as it lives.
class MetricsServer {
 public:
  MetricsServer(Address address, TaskName task, const TaskStats& stats);

 private:
  HttpServer server_;
};

}  // namespace rowmill
