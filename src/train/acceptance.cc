#include "train/acceptance.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/text.h"

namespace rowmill::train {

Acceptance::Acceptance(const RunPlan& plan, bool has_validation, bool accept_worse)
    : state_(plan.state),
      is_update_(plan.first_step() != 0),
      accept_worse_(accept_worse),
      compares_(plan.predecessor && has_validation && !accept_worse && !plan.state.finished) {}

void Acceptance::RequireVariedLabels(const store::LabelStats& labels, uint64_t examples,
                                     const std::string& input) const {
  if (const auto reason = OneClass(labels, examples)) {
    throw InputError("{}: {}. Check the data{}", input, *reason,
                     is_update_ ? ", or add --accept-worse" : " and --label");
  }
}

void Acceptance::RequireNoDivergence() const {
  const bool keeps_best = state_.best_epoch != 0 && state_.phase != TrainState::Phase::kRefit;
  const size_t epoch = keeps_best ? state_.best_epoch : state_.history.size();
  if (const auto reason = Divergence(state_.history.at(epoch - 1).loss)) throw Error("{}", *reason);
}

std::optional<std::string> Acceptance::Deterioration(FunctionRef<eval::Metrics()> validate) const {
  if (!baseline_) return std::nullopt;
  const eval::Metrics after = validate();
  if (!IsClearlyWorse(*baseline_, after)) return std::nullopt;
  return fmt::format("the update is worse: its validation loss is {:.4f}, and was {:.4f} before",
                     after.loss, baseline_.value().loss);
}

std::optional<std::string> Acceptance::ObjectionSoFar(FunctionRef<eval::Metrics()> validate) const {
  const double loss = state_.history.empty()
                          ? state_.pass_loss / static_cast<double>(state_.examples)
                          : state_.history.back().loss;
  std::optional<std::string> reason = OneClass(state_.labels, state_.examples);
  if (!reason) reason = Divergence(loss);
  return reason ? reason : Deterioration(validate);
}

std::optional<std::string> Acceptance::OneClass(const store::LabelStats& labels,
                                                uint64_t examples) const {
  // So few can be alike by chance, and hardly move a model.
  constexpr uint64_t kHarmlessUpdate = 32;
  if (!labels.are_alike() || (is_update_ && (accept_worse_ || examples < kHarmlessUpdate)))
    return std::nullopt;
  return fmt::format("all {} examples have the same label, and one class teaches a model nothing",
                     FormatCount(examples));
}

std::optional<std::string> Acceptance::Divergence(double epoch_loss) const {
  constexpr double kMostOverChance = 3;
  // A model that meets changed data starts above chance, and has not diverged for that.
  const double chance = std::max({state_.labels.chance_loss / static_cast<double>(state_.examples),
                                  state_.first_loss, std::numbers::ln2});
  if (!(epoch_loss > kMostOverChance * chance)) return std::nullopt;
  return fmt::format(
      "training has diverged: the loss is {:.4g}, where an untrained model's is about {:.2g}. "
      "Lower --lr or --dense-lr, or set --clip",
      epoch_loss, chance);
}

// The examples are paired, so the noise is that of the changes in their losses. That is far less
// than the noise of either mean.
bool IsClearlyWorse(const eval::Metrics& before, const eval::Metrics& after) {
  constexpr double kLeastRise = 0.02;
  constexpr double kStandardErrors = 3;
  if (before.losses.size() != after.losses.size())
    throw InputError("the validation set has changed during the run");
  if (after.losses.size() < 2 || after.loss <= before.loss * (1 + kLeastRise)) return false;

  const auto count = static_cast<double>(after.losses.size());
  double sum = 0;
  double squares = 0;
  for (size_t i = 0; i < after.losses.size(); ++i) {
    const double change = double{after.losses[i]} - before.losses[i];
    sum += change;
    squares += change * change;
  }
  const double mean = sum / count;
  const double standard_error =
      std::sqrt(std::max(squares / count - mean * mean, 0.0) / (count - 1));
  return mean > kStandardErrors * standard_error;
}

}  // namespace rowmill::train
