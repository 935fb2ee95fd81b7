#include "train/stopping.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace rowmill {
namespace {

// Below this, a tenth of the rows says nothing.
constexpr uint64_t kFewestToHoldOut = 200;
constexpr uint64_t kEpochsWithoutJudge = 20;
// An epoch that lowers the loss by a smaller share is not worth another.
constexpr double kLeastGain = 3e-4;

}  // namespace

Stopping::Stopping(const Facts& facts)
    : planned_(facts.fixed_epochs), small_(facts.records.has_value()) {
  if (planned_) return;
  if (!facts.can_reread) {
    planned_ = 1;
  } else if (!facts.has_validation && small_ && facts.records < kFewestToHoldOut) {
    planned_ = kEpochsWithoutJudge;
  } else if (!facts.has_validation) {
    holds_out_ = true;
    refits_ = small_ && facts.is_fresh;
  }
}

Stopping::Verdict Stopping::Judge(TrainState& state) const {
  if (const auto planned = PlannedEpochs(state)) {
    return state.epoch >= *planned ? Verdict::kKeepLast : Verdict::kContinue;
  }
  double best = HUGE_VAL;
  double last_clear_best = HUGE_VAL;
  uint64_t last_clear_gain = 0;
  for (uint64_t epoch = 1; epoch <= state.history.size(); ++epoch) {
    const double loss = state.history[epoch - 1].judged_loss.value_or(0);
    if (loss < best) std::tie(best, state.best_epoch) = std::pair(loss, epoch);
    if (loss < last_clear_best * (1 - kLeastGain))
      std::tie(last_clear_best, last_clear_gain) = std::pair(loss, epoch);
  }
  // Small input gives a noisy loss, and its epochs are cheap.
  const uint64_t patience = small_ ? 2 + last_clear_gain / 8 : 1;
  const uint64_t most = small_ ? 200 : 20;
  const bool is_best = state.best_epoch == state.epoch;
  if (state.epoch < std::min(last_clear_gain + patience, most)) {
    return is_best && !refits_ ? Verdict::kSaveBestAndContinue : Verdict::kContinue;
  }
  return refits_ ? Verdict::kRefit : is_best ? Verdict::kKeepLast : Verdict::kKeepBest;
}

}  // namespace rowmill
