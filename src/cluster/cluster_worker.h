// A worker of the built-in training or scoring, for one session of its cluster.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cluster/rpc/caller.h"
#include "cluster/tables/remote_table_store.h"
#include "store/worker.h"

namespace rowmill::cluster {

// Any method may throw SessionOver, and so may those of its tables.
class ClusterWorker final : public store::Worker, private store::Handover {
 public:
  // Joins the session on every server.
  ClusterWorker(const CallContext& context, const Session& session);

  uint32_t rank() const override { return caller_.session().rank; }
  uint32_t size() const override { return caller_.session().workers; }
  std::vector<std::string> AllGather(std::string mine) override {
    return caller_.Gather({.part = std::move(mine)}, /*servers=*/1);
  }
  std::vector<std::string> Gather(std::string mine) override {
    return caller_.Gather({.part = std::move(mine), .wants_parts = is_chief()}, /*servers=*/1);
  }

  store::ModelTables& tables() override { return tables_; }
  bool is_async() const override { return config_.staleness.has_value(); }
  bool joins_late() const override { return caller_.session().joins_late; }
  void AwaitOthers(bool can_catch_up) override {
    caller_.Gather({.can_catch_up = can_catch_up}, /*servers=*/1);
  }
  std::string Host() const override;
  store::Handover* handover() override { return config_.fewest_workers ? this : nullptr; }
  uint64_t command() const override;
  std::vector<store::TaskReport> Tasks(store::TaskReport mine) override;

  // It stays the same when the work is begun again in a later session.
  uint64_t job() const { return caller_.session().job; }
  store::TableStore& store() override { return store_; }
  const CallContext& context() const { return caller_.context(); }
  // Leaves the time waited so far out of the report that Tasks gives.
  void ForgetWaiting() { waited_before_ = stats_.waiting_seconds; }

 private:
  bool is_due() const override;
  [[noreturn]] void Regroup() override { throw SessionOver(); }
  void Post(const std::string& note) override;
  store::RunRecord Collect() override;
  // A ServerCall.
  std::vector<Reader> Call(CallOp op, const std::vector<Message>& bodies, size_t reply_bytes);

  const TaskConfig& config_;
  TaskStats& stats_;
  double waited_before_ = stats_.waiting_seconds;
  Caller caller_;
  RemoteTableStore store_;
  store::ModelTables tables_{*this, store_};
};

}  // namespace rowmill::cluster
