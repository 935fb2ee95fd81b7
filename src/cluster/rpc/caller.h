// Sends a worker's requests to the table servers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "cluster/membership/coordinator_client.h"
#include "cluster/rpc/protocol.h"
#include "cluster/rpc/transport.h"

namespace rowmill {

// Makes a worker's requests within one session, each until it is answered. For the main thread.
class Caller {
 public:
  Caller(Transport& transport, const CoordinatorClient& coordinator, const TaskConfig& config,
         const Session& session, TaskStats& stats)
      : transport_(transport),
        coordinator_(&coordinator),
        config_(config),
        session_(session),
        stats_(stats) {}
  // For a client, whose session is its own. `keep_waiting` is as for AwaitInSlices.
  Caller(Transport& transport, const TaskConfig& config, const Session& session, TaskStats& stats,
         std::function<void()> keep_waiting)
      : transport_(transport),
        config_(config),
        session_(session),
        stats_(stats),
        keep_waiting_(std::move(keep_waiting)) {}

  // Joins the job on every server. `name` and `timeout` are as in JoinRequest.
  void Join(const std::string& name, double timeout);
  // A ServerCall. Throws SessionOver, what a server reports, or an Error that names one that has
  // been out of reach for the timeout.
  std::vector<Reader> Call(CallOp op, const std::vector<Message>& bodies, size_t reply_bytes = 0);

 private:
  Transport& transport_;
  const CoordinatorClient* coordinator_ = nullptr;
  const TaskConfig& config_;
  const Session session_;
  TaskStats& stats_;
  std::function<void()> keep_waiting_;
  uint64_t sequence_ = 0;
};

inline constexpr double kSliceSeconds = 0.1;

// Transport::Await, which also calls `keep_waiting` on this thread about once a slice, provided
// that callbacks run as often. That may throw to give up, as on Ctrl-C.
void AwaitInSlices(Transport& transport, FunctionRef<void()> start, FunctionRef<bool()> done,
                   FunctionRef<void()> keep_waiting);

}  // namespace rowmill
