// Sums the gradients of lanes in a fixed order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/lanes.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/matrix.h"

namespace rowmill::table {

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

// The first SumLanes, for a table with too many ids for one thread. Threads sum a subtree of the
// lanes each, and then each add up a range of the rows. It keeps its memory between calls.
class SharedLaneSum {
 public:
  // Uses about so many `threads` of the pool. Returns whether the sum is finite.
  bool Sum(const LaneGradients& gradients, uint32_t lanes, size_t threads, ThreadPool& pool,
           Matrix out);

 private:
  // All zeros between calls.
  struct Subtree {
    Region sums;
    Region is_touched;  // A byte for each row.
  };

  // Leaves the sum of some rows in the first of `subtrees`.
  void Merge(LaneRange subtrees, size_t first, size_t count, size_t cols);

  std::vector<Subtree> subtrees_;
};

}  // namespace rowmill::table
