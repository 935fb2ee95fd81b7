// Who is in the jobs of Clients on one server, and when such a job has failed or ended.
//
// These jobs have no coordinator: each client tells every server where it stands. So any number of
// them can use a server at once, and it needs to know no other server.

#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "cluster/tables/served_job.h"

namespace rowmill::cluster {

// All methods are for callbacks.
class ClientJobs {
 public:
  explicit ClientJobs(const ServerResources& server) : server_(server) {}

  void Start() { Tick(); }
  void Hear(uint64_t client);
  // Passes a call on to the client's job.
  void Handle(IncomingCall call);
  bool has_job() const { return !jobs_.empty(); }

  // Called once no worker of a job is left, with the first failure or else the outcome that worker
  // 0 gave.
  std::function<void(const Outcome&)> on_job_end = [](const Outcome& /*outcome*/) {};

 private:
  struct Presence {
    uint64_t client = 0;  // 0 until the worker joins.
    uint64_t epoch = 0;   // Rises when another client takes its place.
    double heard_at = 0;
    bool is_gone = false;
  };
  struct ClientJob {
    std::shared_ptr<ServedJob> served;
    std::vector<Presence> workers;
    Outcome outcome;
    bool has_warned = false;

    bool has_failed() const { return outcome.kind > Outcome::kDone; }
  };
  struct ClientSession {
    ClientJob* job = nullptr;
    uint32_t rank = 0;

    Presence& worker() const { return job->workers[rank]; }
  };

  ClientSession Admit(const Ticket& ticket, Reader join);
  static void Leave(const ClientSession& session, Outcome outcome);
  static void Fail(ClientJob& job, Outcome outcome);
  void Tick();
  // `asleep` is how long this process itself has been frozen.
  void Watch(ClientJob& job, double asleep);

  const ServerResources server_;
  uint64_t jobs_begun_ = 0;
  double ticked_at_ = server_.transport.Now();
  std::list<ClientJob> jobs_;
  std::map<uint64_t, ClientSession> sessions_;  // By client.
};

}  // namespace rowmill::cluster
