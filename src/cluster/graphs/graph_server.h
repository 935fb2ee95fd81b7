// A job's graph servers, from both sides. They keep nothing but what they read from the files, so
// one that is restarted reads them again, and the workers wait for it and lose no step.
#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/function_ref.h"
#include "cluster/graphs/remote_graph.h"
#include "cluster/membership/coordinator_client.h"
#include "cluster/roles.h"
#include "cluster/rpc/retried_call.h"

namespace rowmill {

// As RunServer. It joins the job first, and asks callers to wait while `load` runs.
void RunGraphServer(Transport& transport, const TaskConfig& config, const ServerPlace& place,
                    FunctionRef<std::unique_ptr<Graph>(BucketRange)> load, TaskStats& stats);

// A worker's connection to them, for one session. Any thread may use it, and any call may throw
// SessionOver. The worker counts as waiting only while the thread that made this is held up.
class GraphServers {
 public:
  // Waits until they have loaded the graph.
  GraphServers(Transport& transport, const CoordinatorClient& coordinator, const TaskConfig& config,
               TaskStats& stats);

  const Graph& graph() const { return graph_; }
  std::vector<TaskReport> Reports() const;

 private:
  // Runs while some other thread than the worker's own is in a call. Thread-safe.
  class BackgroundClock {
   public:
    explicit BackgroundClock(Transport& transport) : transport_(transport) {}

    // Adds 1 or -1 to the calls that are under way, or 0. Returns the seconds so far.
    double Advance(int calls);

   private:
    Transport& transport_;
    std::mutex mutex_;
    int calls_ = 0;
    double advanced_at_ = 0;
    double seconds_ = 0;
  };

  std::vector<Reader> Call(bool for_report, const std::vector<Message>& requests) const;
  std::vector<Reader> AwaitInBackground(RetriedCall& call) const;
  void AwaitThread(FunctionRef<void()> wait) const;

  Transport& transport_;
  const CoordinatorClient& coordinator_;
  const TaskConfig& config_;
  TaskStats& stats_;
  uint64_t content_hash_ = 0;  // Once it is known. A server that restarts must come to the same.
  const std::thread::id own_thread_ = std::this_thread::get_id();
  mutable BackgroundClock background_{transport_};
  RemoteGraph graph_;
};

}  // namespace rowmill
