#pragma once

#include <cstdint>
#include <optional>

#include "train/train_state.h"

namespace rowmill {

// Decides how many passes a run makes. docs/training.md states the rules.
class Stopping {
 public:
  struct Facts {
    std::optional<uint64_t> fixed_epochs;
    std::optional<uint64_t> records;  // If the input is small.
    // False for a pipe, and where no rows can be found to judge by.
    bool can_repeat = true;
    bool has_validation = false;
    bool is_fresh = true;  // Not started from another model.
  };

  explicit Stopping(const Facts& facts);

  bool has_validation() const { return has_validation_; }
  // Whether the pass that `state` is in leaves rows out to be judged by.
  bool HoldsOut(const TrainState& state) const { return holds_out_ && !state.refitting; }
  // How many passes this phase of training makes, if that is known beforehand.
  std::optional<uint64_t> PlannedEpochs(const TrainState& state) const {
    return state.refitting ? state.best_epoch : planned_;
  }

  enum class Verdict {
    kContinue,
    kSaveBestAndContinue,
    kKeepLast,
    kKeepBest,
    // Small input cannot spare its held-out rows: train again on everything, for best_epoch epochs.
    kRefit,
  };
  // After each pass, once it is in the history. Updates best_epoch.
  Verdict Judge(TrainState& state) const;

 private:
  std::optional<uint64_t> planned_;
  std::optional<uint64_t> records_;
  bool has_validation_;
  bool holds_out_ = false;
  bool refits_ = false;
};

}  // namespace rowmill
