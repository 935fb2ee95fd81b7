// Joins a user's own training loop to a job's servers.
#pragma once

#include <sys/types.h>

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "base/collective.h"
#include "cluster/rpc/caller.h"
#include "cluster/rpc/protocol.h"
#include "cluster/rpc/transport.h"
#include "cluster/tables/remote_table_store.h"

namespace rowmill::cluster {

// One worker of a job that runs its own loop, as its servers know it. It sends heartbeats for as
// long as it lives, so a slow worker is not taken for a dead one. Thread-safe: calls take turns.
class Client final : public Collective {
 public:
  // It stops the transport when it is destroyed. `keep_waiting` is called about ten times a second
  // during a wait, and may throw to give it up.
  Client(Transport& transport, TaskConfig config, std::function<void()> keep_waiting);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() override { transport_.Stop(); }

  uint32_t rank() const override { return config_.name.index; }
  uint32_t size() const override { return config_.workers; }
  store::TableStore& tables() { return tables_; }
  uint32_t servers() const { return config_.servers; }
  const TaskStats& stats() const { return stats_; }

  // Comes first. All workers give the same `job`. Each server has `seconds` to turn up.
  void Join(const std::string& job, double seconds);
  // Waits for every worker that has not left, and returns their parts by rank. No step waits for a
  // worker that is here.
  std::vector<std::string> AllGather(std::string mine) override;
  // No step waits for this worker until it next pushes or meets the others.
  void MarkAway();
  // Comes last. It waits long for a silent server only if other workers must learn that it left.
  void Leave(const Outcome& outcome);

  // A ServerCall.
  std::vector<Reader> Call(CallOp op, const std::vector<Message>& bodies, size_t reply_bytes = 0);

 private:
  void Tick(double heartbeat_at);
  void KeepWaiting() const;
  std::unique_lock<std::timed_mutex> TakeTurn();

  Transport& transport_;
  TaskConfig config_;
  const Timeouts timeouts_;
  const std::function<void()> keep_waiting_;
  const pid_t process_;
  const uint64_t number_;
  TaskStats stats_;

  std::timed_mutex turn_;
  Caller caller_;
  RemoteTableStore tables_;
  bool has_left_ = false;
  double give_up_at_;
};

}  // namespace rowmill::cluster
