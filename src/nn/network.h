// The forward and backward passes of a click model.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "data/batch/batch.h"
#include "kernels/matrix.h"
#include "nn/architecture.h"
#include "nn/layer.h"

namespace rowmill {

// Computes an architecture on the CPU. It owns no weights: each call is given a matrix for every
// table, which for a sparse one holds the rows of the batch's distinct keys. Results do not depend
// on the number of threads.
class Network {
 public:
  Network(Architecture architecture, ThreadPool& pool,
          kernels::Precision precision = kernels::Precision::kFp32);

  // Predict uses the dense weights last given here or to Train.
  void SetDenseWeights(std::span<const MatrixBuffer> weights) {
    Pack(weights, /*for_backward=*/false);
  }
  void Predict(const Batch& batch, std::span<const MatrixBuffer> weights);

  // Returns the sum of the examples' weighted losses, and sets `gradients`, shaped like `weights`,
  // to the gradient of that sum times the step's scale. Returns NaN if any of that is not finite.
  double Train(const Batch& batch, std::span<const MatrixBuffer> weights, const TrainingStep& step,
               std::vector<MatrixBuffer>& gradients);

  // A row for each example of the last batch.
  ConstMatrix logits() const { return activations_.values.back().view().Cols(0, model_.outputs()); }

 private:
  struct GradientPart {
    const Layer* layer;
    size_t part;
  };

  void Pack(std::span<const MatrixBuffer> weights, bool for_backward);
  void ForEachChunk(const Batch& batch, std::span<const MatrixBuffer> weights,
                    const TrainingStep* step, FunctionRef<void(const Chunk&)> body);
  void Forward(const Chunk& chunk);
  // Sets the gradient of the logits, and clears those of the other layers.
  void ComputeLoss(const Chunk& chunk);
  void Backward(const Chunk& chunk);
  // False if any is not finite.
  bool SumGradients(const Chunk& whole_batch, std::vector<MatrixBuffer>& gradients);

  const Architecture model_;
  ThreadPool& pool_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::vector<Layer*> with_parameters_;
  std::vector<GradientPart> gradient_parts_;
  std::vector<std::vector<size_t>> fields_of_table_;
  const bool gathers_;
  size_t chunk_examples_ = 0;
  Activations activations_;
  std::vector<double> losses_;
};

}  // namespace rowmill
