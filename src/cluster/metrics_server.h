#pragma once

#include <string>

#include "cluster/address.h"
#include "cluster/http_server.h"
#include "cluster/task.h"

namespace rowmill {

// In Prometheus's text format.
std::string RenderMetrics(TaskName task, const TaskStats& stats);

// Serves /healthz and /metrics for as long as it lives.
class MetricsServer {
 public:
  MetricsServer(Address address, TaskName task, const TaskStats& stats);

 private:
  HttpServer server_;
};

}  // namespace rowmill
