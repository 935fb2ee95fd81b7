#pragma once

#include <memory>
#include <thread>

#include "cluster/address.h"
#include "cluster/task.h"

namespace httplib {
class Server;
}

namespace rowmill {

// Serves /healthz, and /metrics in Prometheus's text format, for as long as it lives.
class MetricsServer {
 public:
  MetricsServer(Address address, TaskName task, const TaskStats& stats);
  ~MetricsServer();

 private:
  std::unique_ptr<httplib::Server> server_;
  std::thread thread_;
};

}  // namespace rowmill
