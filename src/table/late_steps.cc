#include "table/late_steps.h"

#include <algorithm>
#include <cmath>

namespace rowmill::table {

// Adagrad's first steps have one size whatever the gradient, so k pushes that agree would move a
// row up to the root of k times as far as their sum does. The others' gradients are not kept: they
// follow from how far the row has moved. This is the idea of McMahan and Streeter's
// AdaptiveRevision.
bool TakeBackLateSteps(const kernels::Update& update, const float* seen, std::span<float> weights,
                       float* state, float* gradient) {
  if (std::equal(weights.begin(), weights.end(), seen)) return false;
  const bool is_rowwise = update.rule == kernels::Rule::kRowwiseAdagrad;
  // For the weights that share one accumulator.
  const auto take_back = [&](size_t begin, size_t end, float& squares) {
    const auto count = static_cast<float>(end - begin);
    const float root = std::sqrt(squares);
    // No one step's gradient is larger than this, so no more than one step is taken back.
    const float most = is_rowwise ? root * std::sqrt(count) : root;
    for (size_t j = begin; j < end; ++j) {
      const float rate = update.rates[j] / (root + update.epsilon);
      const float late = rate > 0 ? std::clamp((seen[j] - weights[j]) / rate, -most, most) : 0;
      weights[j] += rate * late;
      gradient[j] += late;
      squares = std::max(squares - late * late / count, 0.0F);
    }
  };
  if (!is_rowwise) {
    for (size_t j = 0; j < weights.size(); ++j) take_back(j, j + 1, state[j]);
    return true;
  }
  if (update.split != 0) take_back(0, update.split, *state++);
  take_back(update.split, weights.size(), *state);
  return true;
}

}  // namespace rowmill::table
