// The losses, and their gradients by the logits.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>

#include "base/math.h"
#include "data/schema/task.h"

namespace rowmill::nn {

struct Loss {
  double value = 0;
  double gradient = 0;  // With respect to the logit.
};

inline Loss LogisticLoss(double logit, double label) {
  const double tail = Exp(-std::abs(logit));
  const double probability = (logit >= 0 ? 1 : tail) / (1 + tail);
  // Log would hide a NaN, but the other terms carry it.
  return {std::max(logit, 0.0) - logit * label + Log(1 + tail), probability - label};
}

// Never exactly 0 or 1, so that a log-loss computed from it is finite.
inline float Probability(float logit) {
  return std::clamp(static_cast<float>(Sigmoid(logit)), 1e-30F, 1 - 0x1p-24F);
}

// Sets `probabilities`, and returns the logarithm of the sum of the logits' exponentials.
double Softmax(std::span<const float> logits, std::span<float> probabilities);

// One node's loss for its logits: softmax cross-entropy, or with several labels for a node, the
// sum of a logistic loss for each class. Sets `logit_gradients` to its gradient.
double LabelLoss(bool multi_label, std::span<const float> logits, std::span<const uint64_t> labels,
                 std::span<float> logit_gradients);

// What a model's outputs are judged by. docs/models.md gives the losses.
struct Objective {
  data::Task task = data::Task::kBinary;
  // Added to a binary logit. Where negatives were sampled, it takes the model's true odds to those
  // among the examples at hand.
  double offset = 0;
  double share = 1;  // Among several labels, the factor on its loss.

  // One example's loss. Sets `logit_gradients` to its gradient with respect to `outputs`.
  double operator()(std::span<const float> outputs, float label,
                    std::span<float> logit_gradients) const;
};

// One label has all of a model's outputs. Several have one each.
inline std::span<const float> OutputsOf(size_t label, size_t labels, std::span<const float> all) {
  return labels == 1 ? all : all.subspan(label, 1);
}

}  // namespace rowmill::nn
