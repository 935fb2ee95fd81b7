#include "cluster/member.h"

#include <new>
#include <utility>

#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"

namespace rowmill {

Member::Member(Node& node, const TaskConfig& config)
    : node_(node),
      config_(config),
      beat_{.name = config.name,
            .workers = config.workers,
            .incarnation = config.incarnation,
            .terms = config.terms,
            .isa = config.isa,
            .job = config.job},
      heard_at_(node.Now()) {}

// Only the latest beat counts. Its reply, or its failure, leads to the next.
void Member::Send() {
  if (left_) return;
  sent_at_ = node_.Now();
  const uint64_t count = ++beat_.count;
  beat_.outcome = outcome_;
  beat_.news_seen = news_.version;
  const auto done = [this, count, reported_end = ended()](const CallResult& result) {
    if (count != beat_.count) return;
    result.reply ? OnReply(result, reported_end) : OnFailure(result);
  };
  const std::string address = config_.address_of(0);
  if (address.empty()) return done({.failure = "it has not started"});
  node_.Call(address, MakeRequest(Op::kBeat, ToMessage(beat_)), config_.patience.call(), done);
}

void Member::OnReply(const CallResult& result, bool reported_end) {
  try {
    Reader reply(result.reply.value());
    if (CheckReply(reply, "server 0") == Status::kPending)
      return OnFailure({.failure = "it is busy with another job"});
    news_ = Decode<News>(reply);
  } catch (const Error& error) {
    return Abandon(Outcome::kBadInput, error.what());
  }
  if (!news_.refusal.empty()) {
    return Abandon(Outcome::kBadInput, fmt::format("{} was refused: {}", config_.name.ToString(),
                                                   Printable(news_.refusal, 500)));
  }
  heard_at_ = node_.Now();
  ever_heard_ = true;
  named_as_silent_ = false;
  if (news_.session.number != 0) beat_.job = news_.session.job;
  if (news_.outcome.kind != Outcome::kNone && outcome_.kind != Outcome::kDone) {
    if (!ended()) ended_at_ = heard_at_;
    outcome_ = news_.outcome;
  }
  left_ = reported_end;
  // With no session there is nothing to save, so there is no reason to stay.
  if (InterruptRequested() && news_.session.number == 0 && !ended())
    return End(Outcome::kFailed, "interrupted");
  Send();
}

void Member::OnFailure(const CallResult& result) {
  const Patience& patience = config_.patience;
  heard_at_ += patience.asleep(node_.Now() - sent_at_, patience.call());
  const double silence = node_.Now() - heard_at_;
  const std::string address = config_.address_of(0);
  const std::string coordinator = address.empty() ? "server 0" : "server 0 at " + address;
  if (result.wrong_key && config_.addresses_are_fixed) {
    return Abandon(Outcome::kBadInput,
                   fmt::format("{} has another job key, or only one of the two tasks has "
                               "--insecure. All tasks need the same --out or --key-file",
                               coordinator));
  }
  if (ended()) {
    // The coordinator leaves once all have heard. The one who ends the job must get through first.
    const bool known = news_.outcome.kind != Outcome::kNone;
    const double wait = known                             ? patience.poll() / 4
                        : outcome_.kind == Outcome::kDone ? patience.timeout
                                                          : patience.notice();
    left_ = node_.Now() > ended_at_ + wait;
  } else if (InterruptRequested() && (!ever_heard_ || silence > patience.notice())) {
    return Abandon(Outcome::kFailed, "interrupted");
  } else if (const double limit = ever_heard_ ? patience.timeout : patience.start();
             silence > limit) {
    lost_coordinator_ = true;
    return Abandon(Outcome::kFailed, fmt::format("{} {}: no word for {:g} s ({})",
                                                 ever_heard_ ? "lost" : "cannot reach", coordinator,
                                                 limit, result.failure));
  } else if (silence > patience.notice() && !std::exchange(named_as_silent_, true)) {
    log::Warning("{}: no word from {} for {:.0f} s ({}); waiting for it", config_.name.ToString(),
                 coordinator, silence, result.failure);
  }
  node_.After(patience.retry(silence), [this, count = beat_.count] {
    if (count == beat_.count) Send();
  });
}

void Member::End(Outcome::Kind kind, std::string message) {
  if (ended()) return;
  outcome_ = {kind, std::move(message), config_.name};
  ended_at_ = node_.Now();
  Send();
}

void Member::Abandon(Outcome::Kind kind, std::string message) {
  left_ = true;
  End(kind, std::move(message));
}

std::optional<Session> Member::JoinSession() {
  std::optional<Session> session;
  const auto ask = [&] {
    beat_.wants_session = true;
    Send();
  };
  node_.Await(ask, [&] {
    if (ended() || news_.session.number <= beat_.last_session) return ended();
    session = news_.session;
    Saw(session->number);
    beat_.wants_session = false;
    Send();
    return true;
  });
  return session;
}

void Member::EndIfItThrows(FunctionRef<void()> work) {
  const auto fail = [&](Outcome::Kind kind, const char* message) {
    node_.RunNow([&] { End(kind, message); });
  };
  try {
    work();
  } catch (const InputError& error) {
    fail(Outcome::kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    fail(Outcome::kFailed, "out of memory");
  } catch (const std::exception& error) {
    fail(Outcome::kFailed, error.what());
  }
}

void Member::Leave() {
  Outcome outcome;
  node_.Await([] {},
              [&] {
                outcome = outcome_;
                return left_;
              });
  if (outcome.kind == Outcome::kDone) return;
  if (outcome.reporter != config_.name) throw PeerFailed(outcome);
  if (outcome.kind == Outcome::kBadInput) throw InputError("{}", outcome.message);
  throw Error("{}", outcome.message);
}

}  // namespace rowmill
