// Corrects a push whose gradient was computed before other workers' steps, as happens in async
// mode.

#pragma once

#include <span>

#include "kernels/sparse/update.h"

namespace rowmill::table {

// Only the Adagrads need it.
inline bool MindsLateSteps(const kernels::Update& update) {
  return update.rule == kernels::Rule::kAdagrad || update.rule == kernels::Rule::kRowwiseAdagrad;
}

// Takes back the steps that a row has taken since it had the weights `seen`, and adds those steps'
// gradients to `gradient`. The push then steps on the sum, as if the workers had waited for each
// other. Returns false if there were none.
bool TakeBackLateSteps(const kernels::Update& update, const float* seen, std::span<float> weights,
                       float* state, float* gradient);

}  // namespace rowmill::table
