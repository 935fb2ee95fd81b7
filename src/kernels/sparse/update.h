// Applies an optimizer's step to rows.
#pragma once

#include <cstdint>

#include "kernels/matrix.h"

namespace rowmill::kernels {

// kCount is no optimizer. It adds its "gradient" to pairs of a count and a sum. See kMostCount.
enum class Rule { kSgd, kMomentum, kAdagrad, kRowwiseAdagrad, kAdam, kFtrl, kScheduleFree, kCount };

// One optimizer step's constants. docs/models.md has the formulas.
struct Update {
  Rule rule = Rule::kSgd;
  // For each column, after the schedule and Adam's bias correction.
  Buffer<float> rates;
  float clip = 0;  // 0 for none.
  float weight_decay = 0;
  float epsilon = 0;  // FTRL's beta.
  float beta1 = 0;    // Momentum's mu.
  float beta2 = 0;
  float l1 = 0;
  float l2 = 0;
  float averaging = 0;  // For kScheduleFree: this step's share in the average of all steps.
  // If not 0, row-wise Adagrad has one accumulator for the weights before this, and one for the
  // rest.
  size_t split = 0;
};

// Steps table[rows[i]] by gradients[i]. The rows are distinct, and each holds gradients.cols
// weights followed by the rule's state.
void Apply(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table);

}  // namespace rowmill::kernels
