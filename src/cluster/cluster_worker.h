// A worker of the built-in training or scoring, for one session of its cluster.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cluster/rpc/caller.h"
#include "cluster/tables/remote_table_store.h"
#include "store/worker.h"

namespace rowmill {

// Any method may throw SessionOver, and so may those of its tables.
class ClusterWorker final : public Worker {
 public:
  // Joins the session on every server.
  ClusterWorker(Transport& transport, const CoordinatorClient& coordinator,
                const TaskConfig& config, const Session& session, TaskStats& stats);

  uint32_t rank() const override { return config_.name.index; }
  uint32_t size() const override { return config_.workers; }
  std::vector<std::string> AllGather(std::string mine) override { return Gather(mine, false); }

  ModelTables& tables() override { return tables_; }
  bool is_async() const override { return config_.staleness.has_value(); }
  bool joins_late() const override { return session_.joins_late; }
  void AwaitOthers(bool can_catch_up) override { Gather("", can_catch_up); }
  std::vector<TaskReport> Tasks(TaskReport mine) override;

  // It stays the same when the work is begun again in a later session.
  uint64_t job() const { return session_.job; }
  TableStore& store() { return store_; }
  const CoordinatorClient& coordinator() const { return coordinator_; }
  // Leaves the waiting so far out of Tasks, whose report is of a run that has yet to begin.
  void ForgetWaiting() { waited_before_ = stats_.waiting_seconds; }

 private:
  std::vector<std::string> Gather(const std::string& mine, bool can_catch_up);

  const CoordinatorClient& coordinator_;
  const TaskConfig& config_;
  const Session session_;
  TaskStats& stats_;
  double waited_before_ = stats_.waiting_seconds;
  Caller caller_;
  RemoteTableStore store_;
  ModelTables tables_{*this, store_};
};

}  // namespace rowmill
