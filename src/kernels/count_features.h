// Turns counts of examples and sums of their labels into the inputs of a tower.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/matrix.h"

namespace rowmill::kernels {

// Counts are halved once they pass this. A float then still holds each addition exactly, and the
// commonest keys follow a drift.
inline constexpr float kMostCount = 1 << 20;

// What is assumed of one output before any example is seen.
struct CountPrior {
  // Whether labels are 0 or 1. If not, their mean is 0.
  bool is_rate = true;
  float mean = 0;
  float examples = 1;  // How many examples the assumption is worth.
};

constexpr size_t CountFeaturesFor(size_t outputs) { return 2 + outputs; }

// A row of `counts` has a count and a sum for each output. The same row of `out` gets the
// logarithm of the largest count, whether that is above 0, and each output's smoothed lift. Counts
// of 0 give zeros. docs/models.md has the formulas.
void CountFeatures(ConstMatrix counts, std::span<const CountPrior> priors, Matrix out);

}  // namespace rowmill::kernels
