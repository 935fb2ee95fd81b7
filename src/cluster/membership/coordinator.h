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
//
// In a job that resizes, a session takes the workers that are there, if they are enough, and ranks
// them by their indexes. It also ends when one of them leaves or falls silent.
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
  uint64_t EpochOf(uint32_t rank) const {
    return rank < members_.size() ? members_[rank]->epoch : 0;
  }
  // Whether the ticket is of this session, and from the process that now has its rank.
  bool IsCurrent(const Ticket& ticket) const {
    return ticket.session == session() && ticket.rank < session_.workers &&
           ticket.epoch == EpochOf(ticket.rank);
  }
  bool ended() const { return outcome_.kind != Outcome::kNone; }
  // The job is over, and every task knows or is beyond reach.
  bool closed() const;

  // Set if a job that resizes cannot go on. No workers will meet again, and its run is to be saved.
  const std::optional<Outcome>& stopping() const { return stopping_; }
  // For that: a session whose one worker is the caller.
  Session BeginOwnSession();

 private:
  struct Task {
    TaskName name;
    std::optional<Heartbeat> heartbeat;  // The latest.
    double heard_at = 0;
    bool named_as_silent = false;
    uint64_t epoch = 0;
    bool joins_late = false;
    bool vouched_for = false;
    bool is_away = false;          // For a worker that may leave.
    std::optional<uint32_t> rank;  // In this session.
    Transport::Respond held;
  };

  bool MayLeave(TaskName name) const {
    return config_.fewest_workers && name.role == Role::kWorker;
  }
  Task* Find(TaskName name);
  // The workers that are there, by index.
  std::vector<Task*> Workers();
  // Empty if the heartbeat's sender may take part.
  std::string Refusal(const Heartbeat& heartbeat, const Task* task);
  void Replace(Task& task);
  void Dismiss(Task& task, const char* what);
  void StopIfNeeded();
  void BeginSessionIfReady();
  void BeginSession(std::vector<Task*> members);
  void EndSession();
  void End(Outcome outcome);
  void Tell(Task& task);
  void TellAll();

  Transport& transport_;
  const TaskConfig config_;
  std::function<void()> on_change_;
  std::map<std::string, std::string> config_fingerprint_;
  std::map<TaskName, Task> tasks_;
  std::vector<Task*> members_;  // The workers of the session, by rank.
  uint64_t version_;
  uint64_t last_session_ = 0;
  uint64_t job_ = 0;  // Of the last session.
  uint64_t invented_job_ = 0;
  Session session_;
  bool has_newcomers_ = false;
  // Since when the job has had too few workers, or else enough.
  bool is_short_ = true;
  double counted_at_;
  std::optional<Outcome> stopping_;
  bool can_catch_up_ = false;
  Outcome outcome_;
  double ended_at_ = 0;
  double ticked_at_;
};

}  // namespace rowmill::cluster
