#include "cluster/tables/table_server.h"

#include <utility>

#include "cluster/tables/table_messages.h"

namespace rowmill::cluster {

TableServer::TableServer(Transport& transport, const TaskConfig& config, Stores stores,
                         TaskStats& stats)
    : transport_(transport),
      config_(config),
      stats_(stats),
      started_at_(transport.Now()),
      training_store_(stores.training) {
  if (stores.training != nullptr) run_.emplace(*stores.training);
  if (stores.clients != nullptr) clients_.emplace(ResourcesWith(*stores.clients));
}

ServerResources TableServer::ResourcesWith(store::LocalTableStore& tables) {
  return {.transport = transport_,
          .stats = stats_,
          .tables = tables,
          .graphs = graphs_,
          .run = run_ ? &*run_ : nullptr,
          .started_at = started_at_};
}

void TableServer::Start() {
  if (training_store_ != nullptr) Tick();
  if (clients_) clients_->Start();
}

void TableServer::Tick() {
  if (training_ != nullptr) training_->SayPending(0);
  if (coordinator_) coordinator_->Tick();
  transport_.After(config_.timeouts.poll(), [this] { Tick(); });
}

void TableServer::Coordinate(const TaskConfig& job) {
  coordinator_.emplace(transport_, job, [this] {
    if (training_ == nullptr) return;
    training_->DropGatherPartsOfReplacedWorkers(
        [&](uint32_t rank) { return coordinator_->EpochOf(rank); });
  });
}

void TableServer::StopCoordinating() {
  coordinator_.reset();
  training_.reset();
}

void TableServer::Handle(Message request, const Transport::Respond& respond) {
  stats_.bytes_received += request.size();
  const Transport::Respond counted = [this, respond](Message reply) {
    stats_.bytes_sent += reply.size();
    respond(std::move(reply));
  };
  try {
    Dispatch(Reader(std::move(request)), counted);
  } catch (const std::exception&) {
    counted(ErrorReply());
  }
}

void TableServer::Dispatch(Reader request, const Transport::Respond& respond) {
  if (request.Get<uint32_t>() != kProtocol)
    throw InputError("the request is not from this version of rowmill");
  switch (request.Get<Op>()) {
    case Op::kHeartbeat:
      return HearHeartbeat(Decode<Heartbeat>(request), respond);
    case Op::kClientHeartbeat:
      clients().Hear(request.Get<uint64_t>());
      return respond(MakeReply(Status::kOk));
    case Op::kCall: {
      const auto ticket = Decode<Ticket>(request);
      const auto op = request.Get<CallOp>();
      IncomingCall call{.ticket = ticket, .op = op, .body = std::move(request), .respond = respond};
      const bool is_from_client = ticket.server_incarnation == 0;
      return is_from_client ? clients().Handle(std::move(call)) : HandleTraining(std::move(call));
    }
    default:
      throw BadMessage("no such operation");
  }
}

ClientJobs& TableServer::clients() {
  if (!clients_) throw InputError("this server is a task of rowmill train, and takes no clients");
  return *clients_;
}

void TableServer::HearHeartbeat(const Heartbeat& heartbeat, const Transport::Respond& respond) {
  // A script's `ps` task serves its clients first, and then becomes a task of `train`.
  if (training_store_ == nullptr || !admit(heartbeat)) return respond(MakeReply(Status::kPending));
  if (!coordinator_) {
    throw InputError("this is {}. The tasks list the servers in different orders",
                     config_.name.ToString());
  }
  coordinator_->Hear(heartbeat, respond);
}

void TableServer::HandleTraining(IncomingCall call) {
  const Ticket& ticket = call.ticket;
  if (training_store_ == nullptr || ticket.server_incarnation != config_.incarnation ||
      ticket.session < session_ || (coordinator_ && !coordinator_->IsCurrent(ticket))) {
    throw SessionOver();
  }
  if (ticket.session > session_ || training_ == nullptr) {
    if (call.op != CallOp::kJoin) throw SessionOver();
    Reader join = call.body;
    training_ = std::make_shared<ServedJob>(ResourcesWith(*training_store_), kBuiltInTraining,
                                            Decode<JoinRequest>(join));
    training_->on_gathered = [this](bool can_catch_up) {
      if (coordinator_) coordinator_->SetCanCatchUp(can_catch_up);
    };
    session_ = ticket.session;
  }
  training_->Handle(std::move(call));
}

}  // namespace rowmill::cluster
