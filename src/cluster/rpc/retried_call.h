// Sends idempotent requests until they are answered.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "cluster/membership/coordinator_client.h"
#include "cluster/rpc/transport.h"
#include "cluster/task.h"

namespace rowmill {

// Requests to several servers at once, each sent again until it is answered. Any thread may make
// one.
class RetriedCall {
 public:
  struct Request {
    TaskName server;
    Message message;
    double seconds = 0;  // For one try.
    // What to send once the server has answered "pending", having taken the request. Without it,
    // "pending" means that the server is not ready, and the request is made again.
    std::optional<Message> poll;
  };

  // `coordinator` is null for a client, which has no session to lose.
  RetriedCall(Transport& transport, const CoordinatorClient* coordinator, const TaskConfig& config,
              TaskStats& stats)
      : transport_(transport), coordinator_(coordinator), config_(config), stats_(stats) {}

  void Add(Request request);
  // For a call from a background thread, while the task's own may well be computing.
  void DoNotCountAsWaiting() { counts_as_waiting_ = false; }
  // Returns the replies in order. Throws SessionOver, what a server reports, or an Error that names
  // one that has been out of reach for the timeout. `keep_waiting` is as for AwaitInSlices.
  std::vector<Reader> Await(const std::function<void()>& keep_waiting = {});

 private:
  class Attempts;

  Transport& transport_;
  const CoordinatorClient* coordinator_;
  const TaskConfig& config_;
  TaskStats& stats_;
  bool counts_as_waiting_ = true;
  std::vector<std::shared_ptr<Attempts>> requests_;
};

}  // namespace rowmill
