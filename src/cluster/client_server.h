#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cluster/graph_shelf.h"
#include "cluster/node.h"
#include "cluster/protocol.h"
#include "cluster/table_service.h"

namespace rowmill {

// Answers Clients. Any number of jobs may use it at once, and it needs to know no other server:
// each client tells every server where it stands. As in Server, work is offloaded, a slow request
// is answered "pending", and one that arrives again is not carried out again.
//
// All methods are for callbacks.
class ClientServer {
 public:
  ClientServer(Node& node, LocalTableStore& tables, TaskStats& stats)
      : node_(node), tables_(tables), stats_(stats) {}

  static bool IsFromClient(const Message& request);

  void Start() { Tick(); }
  // Never throws: a bad request gets an error for its reply.
  void Handle(Message request, const Node::Respond& respond);
  GraphShelf& graphs() { return graphs_; }
  bool has_job() const { return !jobs_.empty(); }

  // Called once no worker of a job is left, with the first failure or else worker 0's last word.
  std::function<void(const Outcome&)> on_job_end = [](const Outcome& /*outcome*/) {};

 private:
  struct Worker {
    uint64_t client = 0;  // 0 until it joins.
    double heard_at = 0;
    bool is_gone = false;
    bool is_resting = false;
    // Its latest request.
    uint64_t sequence = 0;
    std::optional<Message> reply;
    Node::Respond held;
    double held_at = 0;
    // What that brought, while it waits for the other workers.
    std::optional<Reader> push;
    std::optional<std::string> part;
    double waiting_since = 0;
  };
  struct Job {
    uint64_t number = 0;
    std::string name;
    Patience patience;
    std::vector<Worker> workers;
    Outcome outcome;
    bool has_warned = false;

    bool has_failed() const { return outcome.kind > Outcome::kDone; }
  };
  struct Seat {
    std::shared_ptr<Job> job;
    uint32_t rank = 0;

    Worker& worker() const { return job->workers[rank]; }
  };

  void Dispatch(Op op, Reader body, const Node::Respond& respond);
  Seat Admit(const Ticket& ticket, const JoinRequest& request);
  void Begin(const Seat& seat, Reader body);
  // Finishes a step or a meeting if no one is missing from it.
  void Advance(const std::shared_ptr<Job>& job);
  // Runs `work` beside the callbacks, and gives its result or its failure to these workers.
  void Offload(const std::shared_ptr<Job>& job, const std::vector<uint32_t>& ranks,
               std::function<Message()> work);
  void Tick();
  void Watch(Job& job, double asleep);
  void End(const Job& job);
  static void Fail(Job& job, Outcome outcome);
  static void Deliver(Worker& worker, Message reply);

  Node& node_;
  LocalTableStore& tables_;
  GraphShelf graphs_;
  TaskStats& stats_;
  uint64_t jobs_begun_ = 0;
  double ticked_at_ = node_.Now();
  std::vector<std::shared_ptr<Job>> jobs_;
  std::map<uint64_t, Seat> seats_;  // By client.
};

}  // namespace rowmill
