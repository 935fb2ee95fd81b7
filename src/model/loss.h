#pragma once

#include <algorithm>
#include <cmath>

#include "base/math.h"

namespace rowmill {

struct Loss {
  double value = 0;
  double slope = 0;  // With respect to the logit.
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

}  // namespace rowmill
