// A job's graph servers, from both sides. They keep nothing but what they read from the files, so
// one that is restarted reads them again, and the workers wait for it and lose no step.
#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/function_ref.h"
#include "cluster/graphs/remote_graph.h"
#include "cluster/roles.h"
#include "cluster/rpc/caller.h"

namespace rowmill::cluster {

// As RunServer. It joins the job first, and asks callers to wait while `load` runs.
void RunGraphServer(Transport& transport, const TaskConfig& config, const ServerPlace& place,
                    FunctionRef<std::unique_ptr<graph::Graph>(table::BucketRange)> load,
                    TaskStats& stats);

// A worker's connection to them, for one session. Any thread may use it, and any call may throw
// SessionOver. The worker counts as waiting only while the thread that made this is held up.
class GraphServers {
 public:
  // Waits until they have loaded the graph.
  explicit GraphServers(CallContext context);

  const graph::Graph& graph() const { return graph_; }
  std::vector<store::TaskReport> Reports() const;

 private:
  std::vector<Reader> Call(bool for_report, const std::vector<Message>& bodies) const;
  void AwaitThread(FunctionRef<void()> wait) const;
  // Adds 1, -1 or 0 to the calls that other threads than the worker's own have under way. Returns
  // for how many seconds so far there has been any.
  double CountBackgroundCalls(int change) const;

  const CallContext context_;
  uint64_t content_hash_ = 0;  // Once it is known. A server that restarts must come to the same.
  const std::thread::id own_thread_ = std::this_thread::get_id();
  mutable std::mutex mutex_;  // Guards the next three.
  mutable int background_calls_ = 0;
  mutable double counted_at_ = 0;
  mutable double background_seconds_ = 0;
  RemoteGraph graph_;
};

}  // namespace rowmill::cluster
