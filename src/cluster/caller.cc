#include "cluster/caller.h"

#include <utility>

#include "cluster/patient_call.h"

namespace rowmill {

std::vector<Reader> Caller::Call(Op op, const std::vector<Message>& bodies, size_t reply_bytes) {
  ++sequence_;
  PatientCall call(node_, member_, config_, stats_);
  for (uint32_t server = 0; server < bodies.size(); ++server) {
    const Message ticket =
        ToMessage(Ticket{session_.number, session_.server_incarnations.at(server),
                         config_.name.index, session_.term, sequence_});
    Message message = MakeRequest(op, ticket);
    message.Append(bodies[server]);
    call.Add({{Role::kServer, server},
              std::move(message),
              config_.patience.call(bodies[server].size() + reply_bytes),
              MakeRequest(member_ == nullptr ? Op::kClientPoll : Op::kPoll, ticket)});
  }
  return call.Await(keep_waiting_);
}

void AwaitInSlices(Node& node, FunctionRef<void()> start, FunctionRef<bool()> done,
                   FunctionRef<void()> keep_waiting) {
  const auto ends_within_slice = [&](FunctionRef<void()> first) {
    bool is_done = false;
    const double end = node.Now() + kSliceSeconds / 2;
    node.Await(first, [&] { return (is_done = done()) || node.Now() > end; });
    return is_done;
  };
  if (ends_within_slice(start)) return;
  do {
    keep_waiting();
  } while (!ends_within_slice([] {}));
}

}  // namespace rowmill
