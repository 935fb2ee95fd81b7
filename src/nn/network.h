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
#include "table/lane_sum.h"

namespace rowmill::nn {

// It owns no weights: each call is given a matrix for every table, which for a sparse one holds the
// rows of the batch's distinct keys. Results do not depend on the number of threads.
class Network {
 public:
  Network(Architecture architecture, ThreadPool& pool,
          kernels::Precision precision = kernels::Precision::kFp32);

  const Architecture& architecture() const { return model_; }

  // Predictions use the dense weights last given here or to training.
  void SetDenseWeights(std::span<const MatrixBuffer> weights) {
    Pack(weights, /*for_backward=*/false);
  }

  // For click batches, whose chunks are sized for the cache: network_examples.cc

  void Predict(const data::Batch& batch, std::span<const MatrixBuffer> weights);
  // Returns the sum of the examples' losses, and sets `gradients`, shaped like `weights`, to the
  // gradient of that sum times the step's scale. Returns NaN if any of that is not finite.
  // See also TrainingStep::update_dense.
  double Train(const data::Batch& batch, std::span<const MatrixBuffer> weights,
               const TrainingStep& step, std::vector<MatrixBuffer>& gradients);
  // A row for each example of the last batch.
  ConstMatrix logits() const { return activations_.back().values.Cols(0, model_.outputs()); }

  // For sampled batches, whose chunks are their lanes: network_lanes.cc

  // Sets a row of `out` for each example, from the layers up to `last_layer`. In a graph, an
  // example is a seed.
  void PredictLanes(const SampledBatch& batch, std::span<const MatrixBuffer> weights,
                    size_t last_layer, Matrix out);
  // As Train.
  double TrainLanes(const SampledBatch& batch, std::span<const MatrixBuffer> weights,
                    const TrainingStep& step, std::vector<MatrixBuffer>& gradients);

 private:
  struct GradientPart {
    Layer* layer;
    size_t part;
  };
  struct Tile {
    Layer* layer;
    RowRange rows;
  };

  void Pack(std::span<const MatrixBuffer> weights, bool for_backward);
  // Makes room for the chunk's rows in one layer's activation.
  void Allocate(const Chunk& chunk, size_t layer) const;
  void Forward(const Chunk& chunk, size_t layers) const;
  void Step(const Chunk& chunk);
  // Each dense table's gradient comes as so many `parts`, one below the other, which are subtrees
  // of the lanes. This sums them, and meanwhile has other threads finish those of the sparse
  // tables. It returns what Train does.
  double Finish(std::span<const MatrixBuffer> weights, const TrainingStep& step, size_t parts,
                std::vector<MatrixBuffer>& gradients, size_t sparse_tables,
                FunctionRef<bool(size_t table)> finish_sparse);

  // The chunk of all its examples, for scoring.
  Chunk WholeBatch(const data::Batch& batch, std::span<const MatrixBuffer> weights);
  uint32_t GroupsFor(const Chunk& whole_batch) const;
  void TrainGroup(Chunk group, size_t index, size_t groups, std::vector<MatrixBuffer>& gradients);
  void ForEachChunk(const Chunk& examples, size_t threads,
                    FunctionRef<void(const Chunk&)> body) const;
  // Whether a layer's activation is needed once its group is through.
  bool Outlives(size_t layer) const {
    return model_.layers[layer].kind->feeds_tables || layer + 1 == layers_.size();
  }

  const Architecture model_;
  ThreadPool& pool_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::vector<Layer*> with_parameters_;
  std::vector<Tile> tiles_;
  // The layers whose gradients are sums, and so start a step as zeros.
  std::vector<size_t> with_summed_gradients_;
  std::vector<bool> has_gradient_in_place_;
  std::vector<double> losses_;  // Of the examples.

  // These are for click batches.
  std::vector<GradientPart> gradient_parts_;
  std::vector<std::vector<size_t>> fields_of_table_;
  std::vector<table::SharedLaneSum> table_sums_;
  size_t dense_weights_ = 0;
  size_t chunk_examples_ = 0;
  std::vector<Activation> activations_;
  MatrixBuffer count_features_;
};

}  // namespace rowmill::nn
