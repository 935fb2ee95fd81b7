#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cluster/member.h"
#include "cluster/node.h"
#include "cluster/protocol.h"

namespace rowmill {

// Makes a worker's requests within one session, each until it is answered. For the main thread.
class Caller {
 public:
  Caller(Node& node, const Member& member, const TaskConfig& config, const Session& session,
         TaskStats& stats)
      : node_(node), member_(member), config_(config), session_(session), stats_(stats) {}

  // Sends bodies[i] to server i, all at once, and returns the replies. `reply_bytes` is a guess
  // that allows them time. Throws SessionOver, what a server reports, or an Error that names one
  // that has been out of reach for the timeout.
  std::vector<Reader> Call(Op op, const std::vector<Message>& bodies, size_t reply_bytes = 0);

 private:
  class Request;

  Node& node_;
  const Member& member_;
  const TaskConfig& config_;
  const Session session_;
  TaskStats& stats_;
  uint64_t sequence_ = 0;
};

}  // namespace rowmill
