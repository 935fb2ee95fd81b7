// Lays out a step for PyTorch or JAX.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "data/batch/batch.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"

namespace rowmill::nn {

// A batch and its weights as a few flat arrays, which is how a framework wants them: one copy moves
// every table's distinct rows, and one gather expands every field.
class PackedStep {
 public:
  // They belong to the caller, and may be longer than the step needs. The padding counts for
  // nothing, so a compiled program of one shape serves many steps.
  struct Arrays {
    // A row of zeros, then each table's distinct rows: the vector, padded to the model's `dim`, and
    // the first-order weights. Rows beyond those are left as they are.
    Matrix rows;
    std::span<float> dense;  // The dense tables, one after another.
    // For each field and example, its row. A list has row 0 here, and its ids among the items.
    MatrixView<int32_t> positions;
    Matrix numbers;
    std::span<float> labels;
    std::span<float> weights;  // 0 for padding.
    std::span<int32_t> item_positions;
    // example * fields + field. Padding is in the bag after the last.
    std::span<int32_t> item_bags;
    std::span<float> item_factors;
  };

  // Borrows them all. `weights` is as Network takes it.
  PackedStep(const Architecture& model, const data::Batch& batch,
             std::span<const MatrixBuffer> weights, ThreadPool& pool);

  size_t examples() const { return batch_.examples; }
  size_t rows() const { return starts_[sparse_tables()].row; }
  size_t items() const { return first_items_.back(); }

  void Pack(const Arrays& out) const;
  // From gradients shaped like `rows` and `dense`, to ones shaped like the weights. False if any is
  // not finite.
  bool Unpack(ConstMatrix rows, std::span<const float> dense,
              std::vector<MatrixBuffer>& gradients) const;

 private:
  // Where a table begins: a sparse one among the rows, a dense one among the dense weights.
  struct Start {
    size_t row = 1;
    size_t weight = 0;
  };

  // The counts stay on the host, and their features go among the numbers.
  size_t sparse_tables() const { return model_.table_dims.size(); }
  bool IsCounts(size_t table) const { return model_.has_counts() && table == sparse_tables(); }
  void RequireRoom(ConstMatrix rows, std::span<const float> dense) const;
  void PackTable(size_t table, const Arrays& out) const;
  void PackField(size_t field, const Arrays& out) const;
  void PackExamples(const Arrays& out) const;

  const Architecture& model_;
  const data::Batch& batch_;
  std::span<const MatrixBuffer> weights_;
  ThreadPool& pool_;
  const size_t first_order_;
  // Each has one more, for the end.
  std::vector<Start> starts_;
  std::vector<size_t> first_items_;
};

}  // namespace rowmill::nn
