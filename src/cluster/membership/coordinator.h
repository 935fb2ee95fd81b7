// The server's side of a job's membership.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cluster/rpc/protocol.h"
#include "cluster/rpc/transport.h"
#include "cluster/task.h"

namespace rowmill::cluster {

// Knows who is in a job, and whether it is over. It lives in server 0 and keeps nothing that the
// tasks' heartbeats cannot tell it again, so it may restart like any other task.
//
// A session begins when all the tasks are there, and ends when one of them is replaced. A task that
// is merely silent is waited for, until the timeout fails the job.
class Coordinator {
 public:
  // `on_change` is called when a session begins or ends, or a worker is replaced within one.
  Coordinator(Transport& transport, const TaskConfig& config, std::function<void()> on_change);

  void Hear(const Heartbeat& heartbeat, Transport::Respond respond);
  // For a task in this process, which sends no heartbeats. This one never goes out of date.
  void Vouch(const Heartbeat& heartbeat);
  // Call it every Timeouts::poll().
  void Tick();

  uint64_t session() const { return session_.number; }
  // Whether an async worker that restarts now could catch up from the last checkpoint.
  void SetCanCatchUp(bool can) { can_catch_up_ = can; }
  uint64_t EpochOf(uint32_t rank) const { return tasks_.at(rank).epoch; }
  // Whether the ticket is of this session, and from the process that now has its rank.
  bool IsCurrent(const Ticket& ticket) const {
    return ticket.session == session() && ticket.rank < config_.workers &&
           ticket.epoch == EpochOf(ticket.rank);
  }
  bool ended() const { return outcome_.kind != Outcome::kNone; }
  // The job is over, and every task knows or is beyond reach.
  bool closed() const;

 private:
  struct Task {
    TaskName name;
    std::optional<Heartbeat> heartbeat;  // The latest.
    double heard_at = 0;
    bool named_as_silent = false;
    uint64_t epoch = 0;
    bool joins_late = false;
    bool vouched_for = false;
    Transport::Respond held;
  };

  Task* Find(TaskName name);
  // Empty if the heartbeat's sender may take part.
  std::string Refusal(const Heartbeat& heartbeat, const Task* task);
  void Replace(Task& task);
  void BeginSessionIfReady();
  void EndSession();
  void End(Outcome outcome);
  void Tell(Task& task);
  void TellAll();

  Transport& transport_;
  const TaskConfig config_;
  std::function<void()> on_change_;
  std::map<std::string, std::string> config_fingerprint_;
  std::vector<Task> tasks_;  // Workers, then servers, then graph servers.
  uint64_t version_;
  uint64_t last_session_ = 0;
  Session session_;
  bool can_catch_up_ = false;
  Outcome outcome_;
  double ended_at_ = 0;
  double ticked_at_;
};

}  // namespace rowmill::cluster
