// Keeps a worse model from replacing the one in use.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/function_ref.h"
#include "eval/metrics.h"
#include "train/run_plan.h"

namespace rowmill::train {

// Decides whether a model that was trained without error may be put in use. It may not if its
// labels were all alike, if it has diverged, or if it is clearly worse than the model that it
// updates. docs/training.md states the rules.
class Acceptance {
 public:
  // `plan` must outlive this, and its state follow the run.
  Acceptance(const RunPlan& plan, bool has_validation, bool accept_worse);

  // Whether the run must do as well on the validation set as its predecessor.
  bool compares() const { return compares_; }
  const std::optional<eval::Metrics>& baseline() const { return baseline_; }
  void set_baseline(eval::Metrics predecessors) { baseline_ = std::move(predecessors); }

  // After the first pass. Throws an InputError that names `input`.
  void RequireVariedLabels(const store::LabelStats& labels, uint64_t examples,
                           const std::string& input) const;
  // After the last step. Throws an Error.
  void RequireNoDivergence() const;

  // These return the reason for refusing, if there is one. `validate` scores the present weights.
  std::optional<std::string> Deterioration(FunctionRef<eval::Metrics()> validate) const;
  // All three rules, for a run that goes on.
  std::optional<std::string> ObjectionSoFar(FunctionRef<eval::Metrics()> validate) const;

 private:
  std::optional<std::string> OneClass(const store::LabelStats& labels, uint64_t examples) const;
  std::optional<std::string> Divergence(double epoch_loss) const;

  const TrainState& state_;
  const bool is_update_;
  const bool accept_worse_;
  const bool compares_;
  std::optional<eval::Metrics> baseline_;
};

// Whether the loss is up by over 2% and three standard errors. Both must have each example's.
bool IsClearlyWorse(const eval::Metrics& before, const eval::Metrics& after);

}  // namespace rowmill::train
