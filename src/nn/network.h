// Runs a model on the CPU. A step is forward, loss, backward.

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "data/batch/batch.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"
#include "nn/graph_batch.h"
#include "nn/layer.h"

namespace rowmill {

// It owns no weights: each call is given a matrix for every table, which for a sparse one holds the
// rows of the batch's distinct keys. Results do not depend on the number of threads.
class Network {
 public:
  Network(Architecture architecture, ThreadPool& pool,
          kernels::Precision precision = kernels::Precision::kFp32);

  // Predictions use the dense weights last given here or to training.
  void SetDenseWeights(std::span<const MatrixBuffer> weights) {
    Pack(weights, /*for_backward=*/false);
  }

  // For click batches, whose chunks are sized for the cache: network_examples.cc

  void Predict(const Batch& batch, std::span<const MatrixBuffer> weights);
  // Returns the sum of the examples' losses, and sets `gradients`, shaped like `weights`, to the
  // gradient of that sum times the step's scale. Returns NaN if any of that is not finite.
  double Train(const Batch& batch, std::span<const MatrixBuffer> weights, const TrainingStep& step,
               std::vector<MatrixBuffer>& gradients);
  // A row for each example of the last batch.
  ConstMatrix logits() const { return activations_.back().values.Cols(0, model_.outputs()); }

  // For graph batches, whose chunks are their lanes: network_lanes.cc

  // Sets a row of `out` for each seed, from the layers up to `last_layer`.
  void PredictSeeds(const GraphBatch& batch, std::span<const MatrixBuffer> weights,
                    size_t last_layer, Matrix out);
  // As Train.
  double TrainLanes(const GraphBatch& batch, std::span<const MatrixBuffer> weights,
                    const TrainingStep& step, std::vector<MatrixBuffer>& gradients);

 private:
  struct GradientPart {
    const Layer* layer;
    size_t part;
  };

  void Pack(std::span<const MatrixBuffer> weights, bool for_backward);
  // Makes room for the chunk's rows in the activations of the first `layers`.
  void Allocate(const Chunk& chunk, size_t layers) const;
  void Forward(const Chunk& chunk, size_t layers) const;
  void Step(const Chunk& chunk);
  double TotalLoss(bool has_finite_gradients) const;

  void ForEachChunk(const Chunk& whole_batch, FunctionRef<void(const Chunk&)> body) const;
  // False if any is not finite.
  bool SumGradients(const Chunk& whole_batch, std::vector<MatrixBuffer>& gradients);

  const Architecture model_;
  ThreadPool& pool_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::vector<Layer*> with_parameters_;
  // The layers whose gradients are sums, and so start a step as zeros.
  std::vector<size_t> with_summed_gradients_;
  std::vector<bool> has_gradient_in_place_;
  std::vector<double> losses_;  // Of the examples.

  std::vector<GradientPart> gradient_parts_;
  std::vector<std::vector<size_t>> fields_of_table_;
  size_t chunk_examples_ = 0;
  std::vector<Activation> activations_;
};

}  // namespace rowmill
