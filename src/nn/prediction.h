// Turns logits into predictions.
#pragma once

#include <span>

#include "data/schema/schema.h"
#include "nn/loss.h"

namespace rowmill::nn {

// From an example's outputs to what a user is told: the probability, the number, or each class's
// probability.
inline void ToPrediction(const data::Target& target, std::span<const float> outputs,
                         std::span<float> values) {
  if (target.task == data::Task::kMulticlass) {
    Softmax(outputs, values);
  } else if (target.task == data::Task::kBinary) {
    values[0] = Probability(outputs[0]);
  } else {
    values[0] = static_cast<float>(target.center + target.spread * outputs[0]);
  }
}

// The same for all of a model's labels.
inline void ToPredictions(const data::Schema& schema, std::span<const float> outputs,
                          std::span<float> values) {
  const size_t labels = schema.targets.size();
  for (size_t i = 0; i < labels; ++i)
    ToPrediction(schema.targets[i], OutputsOf(i, labels, outputs), values.subspan(i));
}

}  // namespace rowmill::nn
