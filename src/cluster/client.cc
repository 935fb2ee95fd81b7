#include "cluster/client.h"

#include <unistd.h>

#include <chrono>
#include <cmath>
#include <utility>

#include "base/hash.h"
#include "cluster/rpc/job_key.h"

namespace rowmill::cluster {

Client::Client(Transport& transport, TaskConfig config, std::function<void()> keep_waiting)
    : transport_(transport),
      config_(std::move(config)),
      timeouts_(config_.timeouts),
      keep_waiting_(std::move(keep_waiting)),
      process_(getpid()),
      number_(HashText(JobKey::NewSecret())),
      caller_({.transport = transport_,
               .config = config_,
               .stats = stats_,
               .keep_waiting = [this] { KeepWaiting(); }},
              {.number = number_,
               .server_incarnations = std::vector<uint64_t>(config_.servers),
               .workers = config_.workers,
               .rank = config_.name.index}),
      tables_(config_.servers, std::bind_front(&Client::Call, this)),
      give_up_at_(HUGE_VAL) {
  transport_.RunNow([this] { Tick(transport_.Now() + timeouts_.poll()); });
}

void Client::Tick(double heartbeat_at) {
  if (transport_.Now() >= heartbeat_at) {
    heartbeat_at = transport_.Now() + timeouts_.poll();
    const Message heartbeat = MakeRequest(Op::kClientHeartbeat, ToMessage(number_));
    for (uint32_t server = 0; server < config_.servers; ++server) {
      const std::string address = config_.address_of(server);
      if (!address.empty())
        transport_.Call(address, heartbeat, timeouts_.call(), [](const CallResult&) {});
    }
  }
  transport_.After(kSliceSeconds, [this, heartbeat_at] { Tick(heartbeat_at); });
}

void Client::KeepWaiting() const {
  if (transport_.Now() > give_up_at_) throw Error("no answer from the servers");
  keep_waiting_();
}

void Client::Join(const std::string& job, double seconds) {
  const auto turn = TakeTurn();
  // Only requests read this, and none is under way.
  config_.timeouts.timeout = seconds;
  caller_.Join(job, timeouts_.timeout);
  config_.timeouts = timeouts_;
}

std::vector<std::string> Client::AllGather(std::string mine) {
  const auto turn = TakeTurn();
  // No server's step may wait for this worker, so all of them must know that it is here.
  return caller_.Gather({.part = std::move(mine)}, servers());
}

void Client::MarkAway() { Call(CallOp::kMarkAway, std::vector<Message>(servers())); }

void Client::Leave(const Outcome& outcome) {
  if (getpid() != process_) return;
  const std::unique_lock turn(turn_, std::chrono::duration<double>(timeouts_.call()));
  if (!turn || std::exchange(has_left_, true)) return;
  const bool is_awaited = config_.workers > 1 && outcome.kind == Outcome::kDone;
  give_up_at_ = transport_.Now() + (is_awaited ? timeouts_.timeout : timeouts_.poll());
  try {
    caller_.Call(CallOp::kLeave, std::vector(servers(), ToMessage(outcome)));
  } catch (const Error&) {
    // The servers will notice the silence.
  }
}

std::vector<Reader> Client::Call(CallOp op, const std::vector<Message>& bodies,
                                 size_t reply_bytes) {
  const auto turn = TakeTurn();
  return caller_.Call(op, bodies, reply_bytes);
}

std::unique_lock<std::timed_mutex> Client::TakeTurn() {
  if (getpid() != process_) {
    throw Error(
        "a forked process cannot use its parent's connection to the servers. Make this call in the "
        "main process, or start the child with 'spawn' and connect it on its own");
  }
  std::unique_lock turn(turn_, std::defer_lock);
  while (!turn.try_lock_for(std::chrono::duration<double>(kSliceSeconds))) keep_waiting_();
  if (has_left_) throw Error("this process has left the job, and its servers with it");
  return turn;
}

}  // namespace rowmill::cluster
