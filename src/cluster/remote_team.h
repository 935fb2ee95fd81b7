#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cluster/caller.h"
#include "cluster/router.h"
#include "train/team.h"

namespace rowmill {

// The workers disagree about where they start. That heals if one of them read the manifest just
// before a save took effect.
class PlansDiffer : public InputError {
 public:
  using InputError::InputError;
};

// A worker's view of a cluster, for one session. Any method may throw SessionOver.
class RemoteTeam final : public Team {
 public:
  RemoteTeam(Node& node, const Member& member, const TaskConfig& config, const Session& session,
             TaskStats& stats)
      : config_(config),
        isa_(session.isa),
        joins_late_(session.joins_late),
        stats_(stats),
        caller_(node, member, config, session, stats) {}

  uint32_t rank() const override { return config_.name.index; }
  uint32_t size() const override { return config_.workers; }
  bool joins_late() const override { return joins_late_; }
  bool is_async() const override { return config_.staleness.has_value(); }

  std::vector<std::string> AllGather(std::string mine) override { return Gather(mine, false); }
  void Open(const std::vector<TableSpec>& specs, const std::optional<SavedTables>& from,
            uint32_t lanes) override;
  Tally Exchange(const Push* push, const Pull* pull) override;
  TableStatus status() const override { return status_; }
  void Prefetch(std::span<const KeyList> keys) override;
  AgeCounts Ages() override;
  void Evict(Age cutoff) override;
  Tally Settle() override;
  void AwaitCommit(bool can_catch_up) override { Gather("", can_catch_up); }
  std::vector<ShardInfo> Save(SaveRequest request, uint64_t generation) override;
  void AwaitSave() override { CallAll(Op::kAwaitSave); }
  std::vector<TaskReport> Tasks(TaskReport mine) override;

  // Leaves the waiting so far out of Tasks, whose report is of a run that has yet to begin.
  void ForgetWaiting() { waited_before_ = stats_.waiting_seconds; }

  struct Held {
    std::vector<TableSpec> specs;
    uint64_t step = 0;
  };
  // Instead of Open: goes on with the tables that standing servers already hold.
  Held Attach(uint32_t lanes);

 private:
  std::vector<std::string> Gather(const std::string& mine, bool can_catch_up);
  std::vector<Reader> CallAll(Op op, const Message& body = {});
  void OpenServers(OpenRequest request);

  const TaskConfig& config_;
  const std::string isa_;
  bool joins_late_;
  bool opened_before_ = false;
  TaskStats& stats_;
  double waited_before_ = stats_.waiting_seconds;
  Caller caller_;
  Router router_;
  Tally unsettled_;
  TableStatus status_;
};

}  // namespace rowmill
