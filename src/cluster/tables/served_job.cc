#include "cluster/tables/served_job.h"

#include <algorithm>
#include <compare>
#include <tuple>
#include <utility>

#include "base/os/clock.h"
#include "cluster/tables/table_messages.h"
#include "cluster/tables/table_service.h"
#include "kernels/isa.h"

namespace rowmill::cluster {
namespace {

JoinRequest Checked(JoinRequest settings) {
  if (settings.workers == 0 || settings.workers > kMaxWorkers || !(settings.timeout > 0) ||
      settings.buckets.begin > settings.buckets.end || settings.buckets.end > table::kBuckets) {
    throw BadMessage("the workers, timeout or buckets are out of range");
  }
  return settings;
}

void ReplyPending(Transport::Respond& held) {
  if (held) std::exchange(held, nullptr)(MakeReply(Status::kPending));
}

}  // namespace

ServedJob::ServedJob(const ServerResources& server, uint64_t number, JoinRequest settings)
    : server_(server),
      number_(number),
      settings_(Checked(std::move(settings))),
      steps_(std::make_shared<StepService>(server.tables, number, settings_)),
      slots_(settings_.workers) {}

void ServedJob::Handle(IncomingCall call) {
  auto [ticket, op, body, respond] = std::move(call);
  if (ticket.rank >= slots_.size()) throw BadMessage("no such worker");
  Slot& slot = slots_[ticket.rank];
  const double now = server_.transport.Now();
  const auto order =
      std::tie(ticket.epoch, ticket.sequence) <=> std::tie(slot.ticket.epoch, slot.ticket.sequence);
  if (std::is_lt(order)) throw SessionOver();  // No one waits for this any more.
  // Of two copies, either may be the one that the worker still waits for.
  ReplyPending(slot.held);
  if (std::is_eq(order)) {
    if (slot.reply) return respond(*slot.reply);
    slot.held = respond;
    slot.held_at = now;
    return;
  }
  if (op == CallOp::kPoll) throw BadMessage("there is no such call to poll for");

  slot = {
      .ticket = ticket, .request = ++requests_, .arrived_at = now, .held = respond, .held_at = now};
  parts_.erase(ticket.rank);
  try {
    Begin(ticket.rank, op, std::move(body));
  } catch (const std::exception&) {
    Deliver({ticket.rank, slot.request, ErrorReply()});
  }
}

void ServedJob::Begin(uint32_t rank, CallOp op, Reader body) {
  Slot& slot = slots_[rank];
  const uint64_t request = slot.request;
  const auto answer = [=](const Message& result) {
    return Answer{rank, request, MakeReply(Status::kOk, result)};
  };
  // For a call that waits for no one. It takes the place of any step that the worker has given up.
  const auto offload = [&](auto work) {
    Offload(rank, [=, this]() mutable {
      steps_->Withdraw(rank);
      return std::vector{answer(work(body))};
    });
  };

  slot.needs_others = op == CallOp::kGather || (op == CallOp::kStep && !settings_.staleness);
  if (slot.needs_others && failure_) return DeliverFailure(rank);
  switch (op) {
    case CallOp::kJoin:
      return offload([this](Reader& in) {
        const auto settings = Checked(Decode<JoinRequest>(in));
        if (!settings.isa.empty() && settings.isa != CurrentIsa()) PinIsa(settings.isa);
        server_.tables.HoldOnly(settings.buckets);
        return Message();
      });
    case CallOp::kGather:
      parts_[rank] = Decode<GatherRequest>(body);
      SetAway(rank, true);
      return CompleteGather(parts_[rank].can_catch_up);
    case CallOp::kMarkAway:
      SetAway(rank, true);
      return Deliver(answer({}));
    case CallOp::kStep:
    case CallOp::kPull:
      return Offload(rank, [=, this]() mutable {
        return steps_->Exchange(rank, request, op == CallOp::kStep, std::move(body));
      });
    case CallOp::kStage:
      return offload([this, rank](Reader& in) {
        steps_->Stage(rank, std::move(in));
        return Message();
      });
    case CallOp::kCommit:
      return Offload(rank, [=, this] { return steps_->Commit(rank, request); });
    case CallOp::kHandover:
      if (number_ != kBuiltInTraining) throw BadMessage("only built-in training is handed over");
      return offload([this](Reader& in) { return server_.run->Execute(in, steps_); });
    case CallOp::kPrefetch:
      // The worker goes on at once. Should this fail, so will the pull that it is for.
      Deliver(answer({}));
      return Offload(rank, [=, this]() mutable {
        steps_->Prefetch(body);
        return std::vector<Answer>();
      });
    case CallOp::kTables:
      return offload(
          [this](Reader& in) { return ExecuteTableOp(in, number_, server_.tables, *steps_); });
    case CallOp::kGraphs:
      return offload([this](Reader& in) { return server_.graphs.Execute(number_, in); });
    case CallOp::kReport:
      return Deliver(answer(ToMessage(
          server_.stats.OfServer(Role::kServer, server_.transport.Now() - server_.started_at))));
    default:
      throw BadMessage("no such operation");
  }
}

void ServedJob::CompleteGather(bool can_catch_up) {
  if (parts_.empty() || parts_.size() + departed_ < slots_.size()) return;
  auto gathered = std::exchange(parts_, {});
  std::vector<std::string> parts(slots_.size());
  for (auto& [rank, request] : gathered) parts[rank] = std::move(request.part);
  on_gathered(can_catch_up);
  const Message reply = MakeReply(Status::kOk, ToMessage(parts));
  const Message empty = MakeReply(Status::kOk, ToMessage(std::vector<std::string>(parts.size())));
  for (const auto& [rank, request] : gathered) {
    SetAway(rank, false);
    Deliver({rank, slots_[rank].request, request.wants_parts ? reply : empty});
  }
}

void ServedJob::DropGatherPartsOfReplacedWorkers(FunctionRef<uint64_t(uint32_t)> epoch_of) {
  std::erase_if(parts_, [&](const auto& part) {
    return slots_[part.first].ticket.epoch != epoch_of(part.first);
  });
}

// The workers of built-in training all take every step, so none of them is ever away.
void ServedJob::SetAway(uint32_t rank, bool is_away) {
  if (number_ == kBuiltInTraining || failure_) return;
  Offload(rank, [=, this] { return steps_->SetAway(rank, is_away); });
}

void ServedJob::SayPending(double seconds) {
  for (Slot& slot : slots_) {
    if (server_.transport.Now() >= slot.held_at + seconds) ReplyPending(slot.held);
  }
}

std::optional<double> ServedJob::WaitingSince(uint32_t rank) const {
  const Slot& slot = slots_[rank];
  return slot.needs_others && !slot.reply ? std::optional(slot.arrived_at) : std::nullopt;
}

void ServedJob::Leave(uint32_t rank) {
  ++departed_;
  parts_.erase(rank);
  SetAway(rank, true);
  CompleteGather(false);
}

void ServedJob::Fail(std::string cause) {
  failure_ = std::move(cause);
  parts_.clear();
  for (uint32_t rank = 0; rank < slots_.size(); ++rank) {
    if (WaitingSince(rank)) DeliverFailure(rank);
  }
}

void ServedJob::DeliverFailure(uint32_t rank) {
  Deliver({rank, slots_[rank].request, MakeReply(Status::kError, ToMessage(failure_.value()))});
}

void ServedJob::End() {
  Offload(0, [this] {
    for (const std::string& table : server_.tables.Names()) {
      if (IsPrivateTo(number_, table)) server_.tables.Drop(table);
    }
    server_.graphs.DropPrivateGraphs(number_);
    return std::vector<Answer>();
  });
}

void ServedJob::Offload(uint32_t rank, std::function<std::vector<Answer>()> work) {
  struct Done {
    std::vector<Answer> answers;
    size_t newly_due = 0;
  };
  const auto done = std::make_shared<Done>();
  auto run = [this, done, rank, request = slots_[rank].request, work = std::move(work)] {
    const double start = Now();
    const size_t due = steps_->answers_due();
    try {
      done->answers = work();
    } catch (const std::exception&) {
      done->answers = {{rank, request, ErrorReply()}};
    }
    done->newly_due = std::max(steps_->answers_due(), due) - due;
    server_.stats.serving_seconds += Now() - start;
    if (number_ != kBuiltInTraining) return;
    server_.stats.rows = server_.tables.Status().rows;
    server_.stats.step = steps_->step();
  };
  server_.transport.Offload(std::move(run), [self = shared_from_this(), done, rank] {
    // The other workers' pulls are queued before the first worker is answered, so that its next
    // call cannot change the tables ahead of them.
    for (size_t i = 0; i < done->newly_due; ++i)
      self->Offload(rank, [job = self.get()] { return job->steps_->NextAnswer(); });
    for (Answer& answer : done->answers) self->Deliver(std::move(answer));
  });
}

void ServedJob::Deliver(Answer answer) {
  Slot& slot = slots_[answer.rank];
  if (slot.request != answer.request || slot.reply) return;
  slot.reply = std::move(answer.reply);
  if (slot.held) std::exchange(slot.held, nullptr)(*slot.reply);
}

}  // namespace rowmill::cluster
