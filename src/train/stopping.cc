#include "train/stopping.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

namespace rowmill::train {
namespace {

// With fewer examples, the fifth that would be held out is too few to validate on.
constexpr uint64_t kFewestToHoldOut = 200;
constexpr uint64_t kEpochsWithoutValidation = 20;
// An epoch that lowers the loss by a smaller share is not worth another.
constexpr double kLeastGain = 3e-4;
// Nor is a smaller step than this. Where the classes can be separated, the loss falls for ever.
constexpr double kLeastStep = 1e-5;
// Where each epoch learns the rows afresh, fewer examples than this leave its loss much to chance.
constexpr uint64_t kSteadyExamples = 500'000;

}  // namespace

Stopping::Stopping(const Facts& facts) : facts_(facts), planned_(facts.fixed_epochs) {
  if (planned_) return;
  if (!facts.can_repeat) {
    planned_ = 1;
  } else if (!facts.has_validation && facts.records && *facts.records < kFewestToHoldOut) {
    planned_ = kEpochsWithoutValidation;
  } else if (!facts.has_validation) {
    holds_out_ = true;
    refits_ = facts.records && facts.can_restart;
  }
}

data::Portion Stopping::PortionOf(const TrainState& state) const {
  if (state.phase == TrainState::Phase::kHeldOut) return data::Portion::kHeldOut;
  return holds_out_ && state.phase == TrainState::Phase::kSearch ? data::Portion::kNotHeldOut
                                                                 : data::Portion::kAll;
}

Stopping::Verdict Stopping::Decide(TrainState& state) const {
  if (const auto planned = PlannedEpochs(state)) {
    return state.epoch >= *planned ? Verdict::kKeepLast : Verdict::kContinue;
  }
  double best = HUGE_VAL;
  double last_clear_best = HUGE_VAL;
  uint64_t last_clear_gain = 0;
  for (uint64_t epoch = 1; epoch <= state.history.size(); ++epoch) {
    // The model's constant term varies from step to step, and a refit will end with another. The
    // loss that is due to it is therefore left out.
    const EpochRecord& record = state.history[epoch - 1];
    const double loss =
        record.validation_loss.value_or(0) - (refits_ ? record.validation_bias_loss : 0);
    if (loss < best) std::tie(best, state.best_epoch) = std::pair(loss, epoch);
    if (loss < std::min(last_clear_best * (1 - kLeastGain), last_clear_best - kLeastStep))
      std::tie(last_clear_best, last_clear_gain) = std::pair(loss, epoch);
  }
  // Small input gives a noisy loss, and its epochs are cheap.
  const bool is_noisy = facts_.rewinds && state.history[0].examples < kSteadyExamples;
  const uint64_t patience =
      facts_.records ? std::clamp<uint64_t>(65536 / *facts_.records, 2, 10) + last_clear_gain / 4
      : facts_.gains_slowly ? 2 + last_clear_gain / 8
      : is_noisy            ? 2
                            : 1;
  const uint64_t most = facts_.records || facts_.gains_slowly ? 200 : 20;
  const bool is_best = state.best_epoch == state.epoch;
  if (state.epoch < std::min(last_clear_gain + patience, most)) {
    return is_best && !refits_ ? Verdict::kSaveBestAndContinue : Verdict::kContinue;
  }
  return refits_ ? Verdict::kRefit : is_best ? Verdict::kKeepLast : Verdict::kKeepBest;
}

}  // namespace rowmill::train
