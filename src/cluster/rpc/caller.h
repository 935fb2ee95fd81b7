// Sends a worker's requests to the servers, again and again until they are answered.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/thread_pool.h"
#include "cluster/membership/coordinator_client.h"
#include "cluster/rpc/protocol.h"
#include "cluster/rpc/transport.h"

namespace rowmill::cluster {

// What a worker needs to call the servers. All that it refers to must outlive the transport's
// callbacks.
struct CallContext {
  Transport& transport;
  const TaskConfig& config;
  TaskStats& stats;
  // Null for a client, which has no session to lose.
  const CoordinatorClient* coordinator = nullptr;
  // If set, it is as for Transport::AwaitInSlices.
  std::function<void()> keep_waiting;
  // If set, the caller does some of its work while a step is on its way.
  ThreadPool* pool = nullptr;
};

// A request that does no harm if it arrives more than once.
struct ServerRequest {
  TaskName server;
  Message message;     // If it is empty, nothing is sent and the reply is empty too.
  double seconds = 0;  // For one try.
  bool is_step = false;
  // What to send once the server has answered "pending", having taken the request. Without it,
  // "pending" means that the server is not ready, and the request is made again.
  std::optional<Message> poll;
};

// Sends all the requests at once, and returns the replies in order. Throws SessionOver, what a
// server reports, or an Error that names one that has been out of reach for the timeout. Any thread
// may call it. One in the background does not count as waiting, since the worker may be computing.
std::vector<Reader> CallUntilAnswered(const CallContext& context,
                                      std::vector<ServerRequest> requests,
                                      bool counts_as_waiting = true);

// Numbers a worker's calls to the table servers within one session, so that each is carried out
// once. For the main thread.
class Caller {
 public:
  Caller(CallContext context, Session session)
      : context_(std::move(context)), session_(std::move(session)) {}

  const CallContext& context() const { return context_; }
  const Session& session() const { return session_; }

  // Joins the job on every server. `name` and `timeout` are as in JoinRequest.
  void Join(const std::string& name, double timeout);
  // Returns every worker's part, by rank. The first `servers` servers learn that this worker waits.
  std::vector<std::string> Gather(const GatherRequest& request, uint32_t servers);
  // A ServerCall. It throws as CallUntilAnswered does.
  std::vector<Reader> Call(CallOp op, const std::vector<Message>& bodies, size_t reply_bytes = 0);

 private:
  const CallContext context_;
  const Session session_;
  uint64_t sequence_ = 0;
};

}  // namespace rowmill::cluster
