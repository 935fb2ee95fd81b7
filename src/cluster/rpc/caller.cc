#include "cluster/rpc/caller.h"

#include <utility>

#include "cluster/rpc/retried_call.h"

namespace rowmill {

void Caller::Join(const std::string& name, double timeout) {
  std::vector<Message> bodies;
  for (uint32_t server = 0; server < config_.servers; ++server) {
    bodies.push_back(ToMessage(JoinRequest{.job = name,
                                           .workers = config_.workers,
                                           .timeout = timeout,
                                           .buckets = BucketsOf(server, config_.servers),
                                           .staleness = config_.staleness,
                                           .isa = session_.isa}));
  }
  Call(CallOp::kJoin, bodies);
}

std::vector<Reader> Caller::Call(CallOp op, const std::vector<Message>& bodies,
                                 size_t reply_bytes) {
  ++sequence_;
  RetriedCall call(transport_, coordinator_, config_, stats_);
  for (uint32_t server = 0; server < bodies.size(); ++server) {
    const Message ticket =
        ToMessage(Ticket{.session = session_.number,
                         .server_incarnation = session_.server_incarnations.at(server),
                         .rank = config_.name.index,
                         .epoch = session_.epoch,
                         .sequence = sequence_});
    Message message = MakeRequest(Op::kCall, ticket);
    message.Append(Writer().Put(op).Finish());
    message.Append(bodies[server]);
    call.Add({{Role::kServer, server},
              std::move(message),
              config_.timeouts.call(bodies[server].size() + reply_bytes),
              MakeRequest(Op::kPoll, ticket)});
  }
  return call.Await(keep_waiting_);
}

void AwaitInSlices(Transport& transport, FunctionRef<void()> start, FunctionRef<bool()> done,
                   FunctionRef<void()> keep_waiting) {
  const auto ends_within_slice = [&](FunctionRef<void()> first) {
    bool is_done = false;
    const double end = transport.Now() + kSliceSeconds / 2;
    transport.Await(first, [&] { return (is_done = done()) || transport.Now() > end; });
    return is_done;
  };
  if (ends_within_slice(start)) return;
  do {
    keep_waiting();
  } while (!ends_within_slice([] {}));
}

}  // namespace rowmill
