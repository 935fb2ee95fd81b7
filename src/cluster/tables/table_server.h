// The server that holds tables. It decides which job a request belongs to, and passes it on.
//
//   request ─▶ TableServer ─┬─ built-in training: the session that the Coordinator has begun ─┐
//                           └─ a program's own loop: one of the ClientJobs ───────────────────┴─▶
//              ServedJob (replays, gathers) ─▶ StepService, ExecuteTableOp ─▶ LocalTableStore

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "cluster/membership/client_jobs.h"
#include "cluster/membership/coordinator.h"
#include "cluster/tables/served_job.h"

namespace rowmill::cluster {

// Call its methods only from the transport's callbacks, which run one at a time.
class TableServer {
 public:
  // Built-in training replaces all of its store's tables, so clients use a separate store.
  // If a store is null, the server refuses that kind of job.
  struct Stores {
    store::LocalTableStore* training = nullptr;
    store::LocalTableStore* clients = nullptr;
  };

  TableServer(Transport& transport, const TaskConfig& config, Stores stores, TaskStats& stats);

  void Start();
  // Never throws: a bad request gets an error for its reply.
  void Handle(Message request, const Transport::Respond& respond);

  // Makes this server the coordinator of a job of built-in training.
  void Coordinate(const TaskConfig& job);
  void StopCoordinating();
  Coordinator* coordinator() { return coordinator_ ? &*coordinator_ : nullptr; }
  uint64_t session() const { return session_; }
  // Called with each heartbeat before it is heard. If it returns false, the sender is asked to
  // wait.
  std::function<bool(const Heartbeat&)> admit = [](const Heartbeat& /*heartbeat*/) { return true; };

  // Throws an InputError if this server takes none.
  ClientJobs& clients();
  GraphRegistry& graphs() { return graphs_; }

 private:
  ServerResources ResourcesWith(store::LocalTableStore& tables);
  void Tick();
  void Dispatch(Reader request, const Transport::Respond& respond);
  void HearHeartbeat(const Heartbeat& heartbeat, const Transport::Respond& respond);
  void HandleTraining(IncomingCall call);

  Transport& transport_;
  const TaskConfig& config_;
  TaskStats& stats_;
  const double started_at_;
  GraphRegistry graphs_;
  std::optional<ClientJobs> clients_;

  store::LocalTableStore* const training_store_;
  std::optional<RunKeeper> run_;
  std::optional<Coordinator> coordinator_;
  uint64_t session_ = 0;
  std::shared_ptr<ServedJob> training_;  // Of that session.
};

}  // namespace rowmill::cluster
