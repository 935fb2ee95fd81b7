#pragma once

#include <memory>
#include <string>
#include <thread>

#include "cluster/address.h"
#include "cluster/task.h"

namespace httplib {
class Server;
}

namespace rowmill {

// In Prometheus's text format.
std::string RenderMetrics(TaskName task, const TaskStats& stats);

// Serves /healthz and /metrics for as long as it lives.
class MetricsServer {
 public:
  MetricsServer(Address address, TaskName task, const TaskStats& stats);
  ~MetricsServer();

 private:
  std::unique_ptr<httplib::Server> server_;
  std::thread thread_;
};

}  // namespace rowmill
