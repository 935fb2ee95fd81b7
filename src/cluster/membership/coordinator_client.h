// A task's side of a job's membership.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "cluster/rpc/protocol.h"
#include "cluster/rpc/transport.h"
#include "cluster/task.h"

namespace rowmill::cluster {

// Thrown in a task whose job, or whose part in it, has ended badly.
class JobFailed : public Error {
 public:
  // The message names the task that reported the failure, unless that `is_own`.
  explicit JobFailed(const Outcome& outcome, bool is_own = false)
      : Error("{}{}", is_own ? "" : outcome.reporter.ToString() + ": ", outcome.message),
        outcome_(outcome) {}
  const Outcome& outcome() const { return outcome_; }

 private:
  Outcome outcome_;
};

// A task's side of the coordinator: it sends heartbeats for as long as the task lives, whatever the
// main thread is busy with, and learns of sessions and of the job's end from the replies.
class CoordinatorClient {
 public:
  CoordinatorClient(Transport& transport, const TaskConfig& config);

  // These are for callbacks.

  void Start() { Send(); }
  // Whether the session that was last joined still runs.
  bool in_session() const {
    return !ended() && last_reply_.session.number == heartbeat_.last_session;
  }
  bool ended() const { return outcome_.kind != Outcome::kNone; }
  // Ends the job, unless it has ended already.
  void End(Outcome::Kind kind, std::string message = "");
  // A server tells of the sessions it has seen, so that a new coordinator numbers its own higher.
  void Saw(uint64_t session) {
    heartbeat_.last_session = std::max(heartbeat_.last_session, session);
  }

  // Thread-safe. Whether workers wait for this session to end.
  bool HasNewcomers(uint64_t session) const { return crowded_session_ == session; }

  // These are for the main thread.

  // Gives up the current session, and waits for the next. Nothing if the job ends first.
  std::optional<Session> JoinSession();
  // Runs `work`, and ends the job with any exception from it.
  void EndIfItThrows(FunctionRef<void()> work);
  // Waits until the job has ended and the coordinator knows that this task knows. Throws JobFailed
  // unless it ended well.
  void Leave();
  // Whether this task gave up because the coordinator could not be reached.
  bool lost_coordinator() const { return lost_coordinator_; }

 private:
  void Send();
  void OnReply(const CallResult& result, bool reported_end);
  void OnFailure(const CallResult& result);
  void HeedStop();
  // Ends this task's part without telling anyone.
  void Abandon(Outcome::Kind kind, std::string message);

  Transport& transport_;
  const TaskConfig& config_;
  Heartbeat heartbeat_;
  HeartbeatReply last_reply_;
  Outcome outcome_;
  std::atomic<uint64_t> crowded_session_ = 0;
  double heard_at_;
  double sent_at_ = 0;
  double ended_at_ = 0;
  bool ever_heard_ = false;
  bool named_as_silent_ = false;
  bool lost_coordinator_ = false;
  bool left_ = false;
};

}  // namespace rowmill::cluster
