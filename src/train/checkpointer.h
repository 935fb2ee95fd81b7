// Takes a run's checkpoints.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "base/os/clock.h"
#include "checkpoint/model_directory.h"
#include "store/worker.h"
#include "train/train_options.h"

namespace rowmill::train {

// Saves a model's tables, as deltas where it can, and commits each save once the disk has it. Every
// worker makes the same calls of Save, Commit and Withhold.
class Checkpointer {
 public:
  enum Kind { kCheckpoint, kModel };

  // The chief calls `on_commit` after each, and says whether the save is now the model in use.
  Checkpointer(checkpoint::ModelDirectory& out, store::Worker& worker, const RunOptions& options,
               const checkpoint::Manifest::Run& run, std::function<void(bool is_in_use)> on_commit);

  // Says that the tables were loaded from this snapshot in the folder, so deltas can follow it.
  void StartFrom(checkpoint::Snapshot snapshot);

  uint64_t most_deltas() const;
  bool IsDueAfter(uint64_t step) const;
  bool IsDueByTheClock() const { return worker_.is_chief() && Now() > saved_at_ + seconds_; }

  // A model is whole, so that NumPy can read it, unless the run adds to a model in place.
  checkpoint::Snapshot Save(uint64_t step, Kind kind);
  // Makes the last save take effect. See Worker::AwaitOthers for `can_catch_up`.
  void Commit(const checkpoint::Manifest& manifest, bool can_catch_up);
  // The same without waiting. It happens in a later call of any method. Not in async mode, where a
  // worker that restarts catches up from the manifest.
  void CommitSoon(const checkpoint::Manifest& manifest);
  void Poll();
  void CommitPending();
  // Keeps the last save for --resume, and out of use.
  void Withhold(const checkpoint::Manifest& manifest);

 private:
  checkpoint::ModelDirectory& out_;
  store::Worker& worker_;
  const RunOptions& options_;
  const bool is_in_place_;
  const double seconds_;
  checkpoint::Snapshot last_;
  std::function<void(bool)> on_commit_;
  std::optional<checkpoint::Manifest> pending_;
  double saved_at_ = Now();
};

}  // namespace rowmill::train
