#include "cluster/membership/coordinator_client.h"

#include <utility>

#include "base/log.h"
#include "base/text.h"

namespace rowmill::cluster {

CoordinatorClient::CoordinatorClient(Transport& transport, const TaskConfig& config)
    : transport_(transport),
      config_(config),
      heartbeat_{.name = config.name,
                 .workers = config.workers,
                 .resizes = config.fewest_workers.has_value(),
                 .incarnation = config.incarnation,
                 .config_fingerprint = config.config_fingerprint,
                 .isa = config.isa,
                 .job = config.job},
      heard_at_(transport.Now()) {}

// Only the latest heartbeat counts. Its reply, or its failure, leads to the next.
void CoordinatorClient::Send() {
  if (left_) return;
  sent_at_ = transport_.Now();
  const uint64_t count = ++heartbeat_.count;
  heartbeat_.outcome = outcome_;
  heartbeat_.version_seen = last_reply_.version;
  const auto done = [this, count, reported_end = ended()](const CallResult& result) {
    if (count != heartbeat_.count) return;
    result.reply ? OnReply(result, reported_end) : OnFailure(result);
  };
  const std::string address = config_.address_of(0);
  if (address.empty()) return done({.failure = "it has not started"});
  transport_.Call(address, MakeRequest(Op::kHeartbeat, ToMessage(heartbeat_)),
                  config_.timeouts.call(), done);
}

void CoordinatorClient::OnReply(const CallResult& result, bool reported_end) {
  try {
    Reader reply(result.reply.value());
    if (CheckReply(reply, "server 0") == Status::kPending)
      return OnFailure({.failure = "it is busy with another job"});
    last_reply_ = Decode<HeartbeatReply>(reply);
  } catch (const Error& error) {
    return Abandon(Outcome::kBadInput, error.what());
  }
  if (!last_reply_.refusal.empty()) {
    return Abandon(Outcome::kBadInput, fmt::format("{} was refused: {}", config_.name.ToString(),
                                                   Printable(last_reply_.refusal, 500)));
  }
  heard_at_ = transport_.Now();
  ever_heard_ = true;
  named_as_silent_ = false;
  if (last_reply_.session.job != 0) heartbeat_.job = last_reply_.session.job;
  if (last_reply_.outcome.kind != Outcome::kNone && outcome_.kind != Outcome::kDone) {
    if (!ended()) ended_at_ = heard_at_;
    outcome_ = last_reply_.outcome;
  }
  left_ = reported_end;
  crowded_session_ = last_reply_.has_newcomers ? last_reply_.session.number : 0;
  config_.is_told_to_stop() && !ended() ? HeedStop() : Send();
}

// Within a session, the next step tells the other tasks.
void CoordinatorClient::HeedStop() {
  const bool is_worker = config_.name.role == Role::kWorker;
  heartbeat_.is_told_to_stop = config_.fewest_workers && !is_worker;
  if (last_reply_.session.number != 0 || heartbeat_.is_told_to_stop) return Send();
  if (!config_.fewest_workers) return End(Outcome::kDisrupted, "interrupted");
  // A worker that is still at work may hold the model's folder.
  heartbeat_.wants_session ? End(Outcome::kLeft) : Send();
}

void CoordinatorClient::OnFailure(const CallResult& result) {
  const Timeouts& timeouts = config_.timeouts;
  heard_at_ += timeouts.asleep(transport_.Now() - sent_at_, timeouts.call());
  const double silence = transport_.Now() - heard_at_;
  const std::string address = config_.address_of(0);
  const std::string coordinator = address.empty() ? "server 0" : "server 0 at " + address;
  if (result.wrong_key && config_.addresses_are_fixed) {
    return Abandon(Outcome::kBadInput,
                   fmt::format("{} has another job key, or only one of the two tasks has "
                               "--insecure. All tasks need the same --out or --key-file",
                               coordinator));
  }
  if (ended()) {
    // If the coordinator knows that the job has ended, it has probably left. Otherwise this task
    // must keep trying to tell it.
    const bool known = last_reply_.outcome.kind != Outcome::kNone;
    const double wait = known                             ? timeouts.poll() / 4
                        : outcome_.kind == Outcome::kDone ? timeouts.timeout
                                                          : timeouts.notice();
    left_ = transport_.Now() > ended_at_ + wait;
  } else if (config_.is_told_to_stop() && (!ever_heard_ || silence > timeouts.notice())) {
    return Abandon(config_.fewest_workers && config_.name.role == Role::kWorker
                       ? Outcome::kLeft
                       : Outcome::kDisrupted,
                   "interrupted");
  } else if (const double limit = ever_heard_ ? timeouts.timeout : timeouts.start();
             silence > limit) {
    lost_coordinator_ = true;
    return Abandon(
        ever_heard_ ? Outcome::kDisrupted : Outcome::kNeverMet,
        fmt::format("{} {}: no word for {:g} s ({})", ever_heard_ ? "lost" : "cannot reach",
                    coordinator, limit, result.failure));
  } else if (silence > timeouts.notice() && !std::exchange(named_as_silent_, true)) {
    log::Warning("{}: no word from {} for {:.0f} s ({}); waiting for it", config_.name.ToString(),
                 coordinator, silence, result.failure);
  }
  transport_.After(timeouts.retry(silence), [this, count = heartbeat_.count] {
    if (count == heartbeat_.count) Send();
  });
}

void CoordinatorClient::End(Outcome::Kind kind, std::string message) {
  if (ended()) return;
  if (kind == Outcome::kLeft) message = config_.name.ToString() + " was told to stop, and has left";
  outcome_ = {.kind = kind, .message = std::move(message), .reporter = config_.name};
  ended_at_ = transport_.Now();
  Send();
}

void CoordinatorClient::Abandon(Outcome::Kind kind, std::string message) {
  left_ = true;
  End(kind, std::move(message));
}

std::optional<Session> CoordinatorClient::JoinSession() {
  std::optional<Session> session;
  const auto ask = [&] {
    heartbeat_.wants_session = true;
    Send();
  };
  transport_.Await(ask, [&] {
    if (ended() || last_reply_.session.number <= heartbeat_.last_session) return ended();
    session = last_reply_.session;
    Saw(session->number);
    heartbeat_.wants_session = false;
    Send();
    return true;
  });
  return session;
}

void CoordinatorClient::EndIfItThrows(FunctionRef<void()> work) try {
  work();
} catch (const std::exception& error) {
  const Outcome failure = Outcome::Of(error);
  transport_.RunNow([&] { End(failure.kind, failure.message); });
}

void CoordinatorClient::Leave() {
  Outcome outcome;
  transport_.Await([] {},
                   [&] {
                     outcome = outcome_;
                     return left_;
                   });
  if (outcome.kind != Outcome::kDone) throw JobFailed(outcome, outcome.reporter == config_.name);
}

}  // namespace rowmill::cluster
