// Stores edges as compressed sparse rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/function_ref.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "graph/storage/narrow_array.h"
#include "table/keys/key.h"

namespace rowmill::graph {

// The edges of some nodes in one direction. Row r's are [offsets[r], offsets[r + 1]), sorted by
// type and then by the neighbour's key, without repeats but at different times. Neighbours are keys
// and not rows, since they may live on another server.
struct Adjacency {
  struct Range {
    size_t begin = 0;
    size_t end = 0;

    size_t size() const { return end - begin; }
  };

  NarrowArray offsets;
  NarrowArray neighbours;
  // Each of these is empty unless the graph needs it.
  Buffer<uint16_t> types;
  Buffer<float> weights;
  Buffer<double> running_weights;  // Summed from the start of the row. Floats would blur a hub's.
  Buffer<uint32_t> records;        // Rows of the edge features.
  Buffer<double> times;

  Range RangeOf(size_t row) const { return {offsets[row], offsets[row + 1]}; }
  // The part of a row's range that has this type.
  Range Narrow(Range row, uint32_t type) const;
  uint32_t TypeAt(size_t edge) const { return types.empty() ? 0 : types[edge]; }
  // The weight of the row's edges before `edge`.
  double WeightBefore(Range row, size_t edge) const {
    if (weights.empty()) return static_cast<double>(edge - row.begin);
    return edge == row.begin ? 0 : running_weights[edge - 1];
  }
  double WeightOf(Range row, Range part) const {
    return WeightBefore(row, part.end) - WeightBefore(row, part.begin);
  }
  // The edge `offset` into `part`, when each is as long as its weight. `part` has some weight.
  size_t AtWeight(Range row, Range part, double offset) const;
  // `type` may be negative, for any.
  std::optional<size_t> Find(size_t row, table::Key neighbour, int64_t type) const;

  // Sorts rows that were filled in any order, and merges repeats by adding their weights. An
  // undirected edge that was listed from both ends is one edge, with the larger of the two sums:
  // its weights have their sign set where it was listed from the other end. Returns how many
  // entries were dropped, of those for which `counts` holds.
  uint64_t Sort(ThreadPool& pool, FunctionRef<bool(size_t row, table::Key neighbour)> counts);

  size_t bytes() const;
};

}  // namespace rowmill::graph
