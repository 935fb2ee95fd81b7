// Summarises the labels that a run has seen.
#pragma once

#include <algorithm>
#include <cmath>

namespace rowmill::store {

// What the labels of some examples say about the data, whatever the model makes of it.
struct LabelStats {
  float lowest = HUGE_VALF;
  float highest = -HUGE_VALF;
  // The summed loss of a model that knows nothing.
  double chance_loss = 0;

  // False if there are none.
  bool are_alike() const { return lowest == highest; }

  // NaN, for a missing label, changes nothing.
  void Add(float label) {
    lowest = std::min(lowest, label);
    highest = std::max(highest, label);
  }

  LabelStats& operator+=(const LabelStats& other) {
    lowest = std::min(lowest, other.lowest);
    highest = std::max(highest, other.highest);
    chance_loss += other.chance_loss;
    return *this;
  }
};

}  // namespace rowmill::store
