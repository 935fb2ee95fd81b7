// Shares a sampled batch out among threads. A lane is large, so each thread takes one lane
// at a time through activations of its own, and sums that lane's gradients while they are at hand.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <iterator>

#include "kernels/elementwise.h"
#include "nn/network.h"

namespace rowmill::nn {
namespace {

Chunk ChunkOfLane(const Architecture& model, const SampledBatch& batch, size_t lane,
                  std::span<const MatrixBuffer> weights) {
  thread_local std::vector<Activation> activations;
  activations.resize(std::max(activations.size(), model.layers.size()));
  return {.model = model,
          .batch = batch,
          .weights = weights,
          .activations = activations,
          .first = batch.lane_starts[lane],
          .count = batch.lane_starts[lane + 1] - batch.lane_starts[lane],
          .sampled = &batch,
          .lane_index = lane};
}

// For a matrix without gaps.
bool IsFinite(ConstMatrix values) {
  return kernels::AllFinite({values.data, values.rows * values.cols});
}

}  // namespace

void Network::PredictLanes(const SampledBatch& batch, std::span<const MatrixBuffer> weights,
                           size_t last_layer, Matrix out) {
  pool_.ForEach("predict lane", batch.lane_starts.size() - 1, [&](size_t lane) {
    const Chunk chunk = ChunkOfLane(model_, batch, lane, weights);
    if (chunk.count == 0) return;
    for (size_t i = 0; i <= last_layer; ++i) Allocate(chunk, i);
    Forward(chunk, last_layer + 1);
    const ConstMatrix values = chunk.Value({.layer = last_layer, .width = out.cols});
    const Matrix own = out.Rows(chunk.first, chunk.count);
    model_.layers[last_layer].axis.kind == Axis::kNodes
        ? kernels::Pool(values, {chunk.subgraph().seeds.data()}, own)
        : kernels::Copy(values, own);
  });
}

double Network::TrainLanes(const SampledBatch& batch, std::span<const MatrixBuffer> weights,
                           const TrainingStep& step, std::vector<MatrixBuffer>& gradients) {
  if (!step.has_packed_dense) Pack(weights, /*for_backward=*/true);
  losses_.resize(batch.examples);
  const size_t lanes = batch.lane_starts.size() - 1;
  const size_t sparse = batch.uses.size();
  gradients.resize(weights.size());
  for (size_t t = 0; t < weights.size(); ++t) {
    const ConstMatrix shape = weights[t].view();
    gradients[t].Resize(
        t < sparse ? batch.uses[t].slot_count() : shape.rows * std::max<size_t>(lanes, 1),
        shape.cols);
  }

  std::atomic<bool> finite = true;
  pool_.ForEach("train lane", lanes, [&](size_t lane) {
    std::vector<Matrix> own;
    std::vector<Matrix> sparse_rows;
    for (size_t t = 0; t < weights.size(); ++t) {
      const Matrix all = gradients[t].view();
      const size_t rows = weights[t].view().rows;
      own.push_back(t < sparse ? all : all.Rows(lane * rows, rows));
      if (t < sparse) {
        std::ranges::copy(batch.uses[t].RowsOf(lane, all), std::back_inserter(sparse_rows));
      } else {
        kernels::Zero(own.back());
      }
    }
    std::ranges::for_each(sparse_rows, kernels::Zero);
    Chunk chunk = ChunkOfLane(model_, batch, lane, weights);
    if (chunk.count == 0) return;
    chunk.step = &step;
    chunk.table_gradients = own;
    for (size_t i = 0; i < layers_.size(); ++i) Allocate(chunk, i);
    Step(chunk);
    for (const Layer* layer : with_parameters_) layer->AddLaneGradient(chunk, own[layer->table()]);
    // While they are still in this core's cache.
    if (!std::ranges::all_of(sparse_rows, IsFinite)) finite = false;
  });

  const double loss = Finish(weights, step, lanes, gradients, sparse, [&](size_t table) {
    return batch.uses[table].Merge(gradients[table].view(), pool_);
  });
  return finite ? loss : std::nan("");
}

}  // namespace rowmill::nn
