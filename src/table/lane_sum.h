// Sums the gradients of lanes in a fixed order.
#pragma once

#include <cstdint>
#include <span>

#include "base/function_ref.h"
#include "base/lanes.h"
#include "kernels/matrix.h"

namespace rowmill {

// How one table's gradient arises, lane by lane. Rows are numbered by position among the distinct
// keys of all the lanes.
class LaneGradients {
 public:
  virtual ~LaneGradients() = default;
  // Adds the lane's gradients to `sums`, in order.
  virtual void AddLane(uint32_t lane, Matrix sums) const = 0;
  // Calls visit(positions) until it has given every position that `lanes` touch.
  virtual void ForEachTouched(LaneRange lanes,
                              FunctionRef<void(std::span<const uint32_t>)> visit) const = 0;
};

// Sets `out` to the sum of the first `lanes` lanes, added in the lane tree.
void SumLanes(const LaneGradients& gradients, uint32_t lanes, Matrix out);

// The same for lanes whose sums are at hand, and have every row. No matrix has gaps between its
// rows, and `out` may be the first of them.
void SumLanes(std::span<const ConstMatrix> sums, Matrix out);

}  // namespace rowmill
