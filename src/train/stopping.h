// Early stopping.
#pragma once

#include <cstdint>
#include <optional>

#include "data/batch/pass_options.h"
#include "train/train_state.h"

namespace rowmill::train {

// Decides how many passes a run makes. docs/training.md states the rules.
class Stopping {
 public:
  struct Facts {
    std::optional<uint64_t> fixed_epochs;
    std::optional<uint64_t> records;  // If the input is small.
    // False for a pipe, and where no rows can be found to judge by.
    bool can_repeat = true;
    bool has_validation = false;
    // Whether the run can return to the weights that it began with.
    bool can_restart = true;
    bool rewinds = false;  // See RunPlan::rewound_tables.
    // Whether even a large input gains a little from each of many epochs.
    bool gains_slowly = false;
  };

  explicit Stopping(const Facts& facts);

  bool has_validation() const { return facts_.has_validation; }
  // Whether the search for the best epoch is followed by a refit, or by a pass over the examples
  // that it held out.
  bool refits() const { return refits_; }
  bool ends_with_held_out() const { return holds_out_ && !refits_; }
  // The examples of the pass that `state` is in.
  data::Portion PortionOf(const TrainState& state) const;
  // How many passes this phase of training makes, if that is known beforehand.
  std::optional<uint64_t> PlannedEpochs(const TrainState& state) const {
    return state.phase == TrainState::Phase::kRefit ? state.best_epoch : planned_;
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
  Verdict Decide(TrainState& state) const;

 private:
  const Facts facts_;
  std::optional<uint64_t> planned_;
  bool holds_out_ = false;
  bool refits_ = false;
};

}  // namespace rowmill::train
