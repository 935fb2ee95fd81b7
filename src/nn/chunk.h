// The part of a batch that one thread takes through a model, and what is computed for it.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "base/lanes.h"
#include "base/random.h"
#include "data/batch/batch.h"
#include "kernels/dense/gemm.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"
#include "nn/graph_batch.h"

namespace rowmill::nn {

// One layer's output, the loss's gradient with respect to it, and what else the layer keeps for its
// backward pass.
struct ActivationView {
  size_t first_row =
      0;  // Of the batch's rows on the layer's axis, the first that the matrices have.
  Matrix values;
  Matrix gradients;
  Matrix kept;
};

// The matrices point into the buffers, unless they are from elsewhere.
struct Activation : ActivationView {
  MatrixBuffer value_buffer;
  MatrixBuffer gradient_buffer;
  MatrixBuffer kept_buffer;
  // For a linear layer: the gradients again, packed for the product that gives those of its
  // weights.
  kernels::PackedMatrix packed_gradients;
  size_t first_packed_row = 0;
};

// What a step of training has, and scoring does not.
struct TrainingStep {
  float scale = 1;  // Of the gradient.
  // For layers that draw random numbers. So that the number of workers does not matter, they go by
  // an example's lane among all, which is `first_lane` for the first of this worker's.
  Random random{0, Purpose::kDropout};
  uint32_t first_lane = 0;

  // Set where the dense tables are in this process. It takes the optimizer's step on some of their
  // rows, and puts the result in the step's weights. The thread that has summed a tile's gradient
  // then also updates and packs that tile, while it is in the cache.
  std::function<void(size_t table, size_t first_row, ConstMatrix gradient)> update_dense;
  // Whether the dense weights are as the last step's update_dense has left them.
  bool has_packed_dense = false;
  // Work that needs no more than the batch and its logits. One thread does it, while the others sum
  // the gradients.
  std::function<void()> after_forward = [] {};
};

struct RowRange {
  size_t first = 0;
  size_t count = 0;
};

// A run of examples.
struct Chunk {
  const Architecture& model;
  const data::Batch& batch;
  // Each table's rows for this batch.
  std::span<const MatrixBuffer> weights;
  std::span<Activation> activations;
  size_t first = 0;
  size_t count = 0;
  const TrainingStep* step = nullptr;  // Null when scoring.
  LaneRange lanes;                     // Of a click batch, if it is made of whole lanes.

  ConstMatrix count_features;  // For each of the batch's keys in the counts' table.

  // These are for a lane of a sampled batch.
  const SampledBatch* sampled = nullptr;
  size_t lane_index = 0;
  // In training, where it adds to each table's gradient. Those of a sparse table are its `slots`.
  std::span<const Matrix> table_gradients;

  RowRange RowsOn(Axis axis) const {
    if (axis.kind == Axis::kExamples) return {first, count};
    if (axis.kind == Axis::kNodes)
      return {0, subgraph().hop_ends.rbegin()[static_cast<int>(axis.index)]};
    const Buffer<uint32_t>& offsets = batch.fields[axis.index].offsets;
    return {offsets[first], offsets[first + count] - offsets[first]};
  }
  Matrix Value(Slice slice) const { return Part(activations[slice.layer].values, slice); }
  Matrix Gradient(Slice slice) const { return Part(activations[slice.layer].gradients, slice); }
  Matrix Kept(size_t layer) const {
    const Matrix all = activations[layer].kept;
    return Part(all, {.layer = layer, .width = all.cols});
  }

  // These are for a click batch.
  kernels::Bags BagsOf(size_t field) const { return batch.fields[field].bags().From(first); }
  Chunk Examples(size_t begin, size_t end) const {
    Chunk part = *this;
    part.first = begin;
    part.count = end - begin;
    return part;
  }
  // These two count from the first of its own.
  Chunk Example(size_t i) const { return Examples(first + i, first + i + 1); }
  Chunk Lanes(LaneRange some) const {
    some = {lanes.begin + some.begin, lanes.begin + some.end};
    Chunk part = Examples(batch.lane_starts[some.begin], batch.lane_starts[some.end]);
    part.lanes = some;
    return part;
  }

  // These are for a sampled batch. See TableUses.
  const uint32_t* rows(size_t table) const { return sampled->uses[table].rows(lane_index); }
  const uint32_t* slots(size_t table) const { return sampled->uses[table].slots(lane_index); }
  const Lookup& lookup(size_t index) const { return sampled->lookups[lane_index][index]; }

  // These are for one of a graph.
  const GraphBatch& graph() const { return static_cast<const GraphBatch&>(*sampled); }
  const GraphLane& lane() const { return graph().lanes[lane_index]; }
  const graph::Subgraph& subgraph() const { return graph().subgraphs[lane_index]; }

 private:
  Matrix Part(Matrix all, Slice slice) const {
    const RowRange own = RowsOn(model.layers[slice.layer].axis);
    return all.Rows(own.first - activations[slice.layer].first_row, own.count)
        .Cols(slice.first, slice.width);
  }
};

}  // namespace rowmill::nn
