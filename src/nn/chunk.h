// The part of a batch that one thread takes through a model, and what is computed for it.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/lanes.h"
#include "base/random.h"
#include "data/batch/batch.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"
#include "nn/graph_batch.h"

namespace rowmill {

// One layer's output, the loss's gradient with respect to it, and what else the layer keeps for its
// backward pass.
struct Activation {
  Axis axis;
  // These point into the buffers, unless the layer has its values from elsewhere.
  Matrix values;
  Matrix gradients;
  MatrixBuffer value_buffer;
  MatrixBuffer gradient_buffer;
  MatrixBuffer kept;
};

// What a step of training has, and scoring does not.
struct TrainingStep {
  float scale = 1;  // Of the gradient.
  // For layers that draw random numbers. So that the number of workers does not matter, they go by
  // an example's lane among all, which is `first_lane` for the first of this worker's.
  Random random{0, Purpose::kDropout};
  uint32_t first_lane = 0;
};

struct RowRange {
  size_t first = 0;
  size_t count = 0;
};

// A run of examples. Those of a click batch share the activations of the whole batch. A lane of a
// graph batch has activations of its own.
struct Chunk {
  const Batch& batch;
  // Each table's rows for this batch.
  std::span<const MatrixBuffer> weights;
  std::span<Activation> activations;
  size_t first = 0;
  size_t count = 0;
  const TrainingStep* step = nullptr;  // Null when scoring.

  // These are for a lane of a graph batch.
  const GraphBatch* graph = nullptr;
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
    const Matrix all = activations[layer].kept.view();
    return Part(all, {.layer = layer, .width = all.cols});
  }

  // These are for a click batch.
  kernels::Bags BagsOf(size_t field) const { return batch.fields[field].bags().From(first); }
  uint32_t lane_count() const { return static_cast<uint32_t>(batch.lane_starts.size() - 1); }
  Chunk Examples(size_t begin, size_t end) const {
    Chunk part = *this;
    part.first = begin;
    part.count = end - begin;
    return part;
  }
  Chunk Lanes(LaneRange lanes) const {
    return Examples(batch.lane_starts[lanes.begin], batch.lane_starts[lanes.end]);
  }

  // These are for a graph batch. See TableUses.
  const GraphLane& lane() const { return graph->lanes[lane_index]; }
  const Subgraph& subgraph() const { return graph->subgraphs[lane_index]; }
  const uint32_t* rows(size_t table) const { return graph->uses[table].rows(lane_index); }
  const uint32_t* slots(size_t table) const { return graph->uses[table].slots(lane_index); }

 private:
  Matrix Part(Matrix all, Slice slice) const {
    const RowRange own = RowsOn(activations[slice.layer].axis);
    return all.Rows(own.first, own.count).Cols(slice.first, slice.width);
  }
};

}  // namespace rowmill
