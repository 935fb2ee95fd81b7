// Stores a feature of nodes or edges.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/memory.h"
#include "graph/graph.h"
#include "kernels/messages.h"

namespace rowmill::graph {

// One node's or edge's value of a feature, borrowed. A dense one may be short, and NaN in it stands
// for a missing number.
struct FeatureValue {
  std::span<const table::Key> ids;
  std::span<const float> values;
  std::string_view bytes;
};

// One feature of all the nodes or edges in a store.
class FeatureColumn {
 public:
  FeatureColumn() = default;
  // With `standardise`, dense numbers are stored as distances from their mean, in deviations.
  FeatureColumn(FeatureSpec spec, size_t rows, bool standardise = false);

  // In any order. A row that is set again keeps the later value.
  void Set(size_t row, const FeatureValue& value);
  void PrefetchRow(size_t row) const;
  // The memory of a dense feature's rows.
  std::span<char> matrix() const;
  // Rows may be kNoRow.
  void Gather(std::span<const uint32_t> rows, FeatureValues& out) const;
  bool is_standardised() const { return standardise_ && spec_.width != 0; }
  // For such a column: those rows where they lie. It borrows `rows`.
  kernels::ScaledRows InPlace(std::span<const uint32_t> rows) const;
  // Moves the value of row order[i] to row i. Not for dense features.
  void Reorder(std::span<const uint32_t> order);

  size_t bytes() const;

 private:
  static constexpr int kCountBits = 26;  // A line of the input holds no more.

  FeatureSpec spec_{.kind = FeatureSpec::kBinary};
  bool standardise_ = false;
  size_t rows_ = 0;
  size_t stride_ = 0;
  Region matrix_;
  // For each row up to the last that was set: where its entries start, then their count.
  Buffer<uint64_t> extents_;
  size_t entries_ = 0;
  Region ids_;
  Region values_;
  Region bytes_;
};

}  // namespace rowmill::graph
