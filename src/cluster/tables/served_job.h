// One job on one server: it carries out each of its workers' calls once, and gathers for them.
//
// Work on the tables is offloaded, so that a slow save never makes the server look dead. A call
// that takes long is answered "pending", and the worker polls for the result. The last reply to
// each worker is kept, so a call that arrives again is answered without being carried out again.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/graphs/graph_registry.h"
#include "cluster/rpc/protocol.h"
#include "cluster/rpc/transport.h"
#include "cluster/tables/run_keeper.h"
#include "cluster/tables/step_service.h"

namespace rowmill::cluster {

// What the jobs on a server share. All of it outlives them.
struct ServerResources {
  Transport& transport;
  TaskStats& stats;
  store::LocalTableStore& tables;
  GraphRegistry& graphs;
  RunKeeper* run = nullptr;  // For built-in training.
  double started_at = 0;
};

// A worker's call, as it has reached a server.
struct IncomingCall {
  Ticket ticket;
  CallOp op;
  Reader body;
  Transport::Respond respond;
};

// Call its methods only from the transport's callbacks, which run one at a time. Offloaded work
// keeps the job alive.
class ServedJob : public std::enable_shared_from_this<ServedJob> {
 public:
  // `number` tells clients' jobs apart, or is kBuiltInTraining. The first worker to join gives the
  // `settings`. Throws a BadMessage if they are out of range.
  ServedJob(const ServerResources& server, uint64_t number, JoinRequest settings);

  const JoinRequest& settings() const { return settings_; }

  void Handle(IncomingCall call);
  // Replies "pending" to every call that has been held for at least `seconds`.
  void SayPending(double seconds);
  // Called when a gather is complete, with what its last worker said of catching up.
  std::function<void(bool can_catch_up)> on_gathered = [](bool /*can_catch_up*/) {};
  // A part from a process that has been replaced must not complete a gather.
  void DropGatherPartsOfReplacedWorkers(FunctionRef<uint64_t(uint32_t rank)> epoch_of);

  // These are for jobs of clients.

  // Since when the worker has waited for the others, in a step or a gather.
  std::optional<double> WaitingSince(uint32_t rank) const;
  // No one waits for this worker any more.
  void Leave(uint32_t rank);
  // Whoever waits for other workers, now or later, gets this error.
  void Fail(std::string cause);
  // Drops the job's private tables and graphs.
  void End();

 private:
  // A worker's latest call.
  struct Slot {
    Ticket ticket;
    uint64_t request = 0;  // Numbers the job's calls, so that a late Answer meets no later one.
    double arrived_at = 0;
    bool needs_others = false;
    std::optional<Message> reply;
    Transport::Respond held;  // Set while the worker waits for the reply or for "pending".
    double held_at = 0;
  };

  void Begin(uint32_t rank, CallOp op, Reader body);
  void CompleteGather(bool can_catch_up);
  void SetAway(uint32_t rank, bool is_away);
  // Runs `work` beside the callbacks, and delivers its answers, or its failure to `rank`.
  void Offload(uint32_t rank, std::function<std::vector<Answer>()> work);
  void Deliver(Answer answer);
  void DeliverFailure(uint32_t rank);

  const ServerResources server_;
  const uint64_t number_;
  const JoinRequest settings_;
  // For offloaded work. The RunKeeper may keep it into the next session.
  const std::shared_ptr<StepService> steps_;

  uint64_t requests_ = 0;
  std::vector<Slot> slots_;
  std::map<uint32_t, GatherRequest> parts_;  // Of the workers whose latest call is a gather.
  uint32_t departed_ = 0;
  std::optional<std::string> failure_;
};

}  // namespace rowmill::cluster
