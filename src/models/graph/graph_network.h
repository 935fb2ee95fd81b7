// The forward and backward passes of a graph model.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "models/graph/node_encoder.h"

namespace rowmill {

// One node's loss for its logits: softmax cross-entropy, or with several labels for a node, the
// sum of a logistic loss for each class. Sets `logit_gradients` to its gradient.
double LabelLoss(bool multi_label, std::span<const float> logits, std::span<const Key> labels,
                 std::span<float> logit_gradients);

// Computes a graph model on the CPU, as Network does a click model. Threads share out the lanes.
class GraphNetwork {
 public:
  // `model` must outlive this. `precision` is for the products of its dense layers.
  GraphNetwork(const GraphModel& model, ThreadPool& pool,
               kernels::Precision precision = kernels::Precision::kFp32);

  // Returns the sum of the examples' losses, and sets `gradients`, shaped like `weights`, to the
  // gradient of that sum times `scale`. Returns NaN if any of that is not finite.
  double Train(const GraphBatch& batch, std::span<const MatrixBuffer> weights, float scale,
               std::vector<MatrixBuffer>& gradients);

  // Sets a row for each node of a batch from BatchMaker::MakeForNodes.
  void Encode(const GraphBatch& batch, std::span<const MatrixBuffer> weights, Matrix out);

 private:
  void Pack(std::span<const MatrixBuffer> weights, bool for_backward);
  double TrainLane(const LaneContext& context, float scale);
  double TrainNetwork(NodeEncoder& encoder, const LaneContext& context, float scale) const;
  // Lends an encoder that no other thread is using.
  void WithEncoder(FunctionRef<void(NodeEncoder&)> use);

  const GraphModel& model_;
  ThreadPool& pool_;
  kernels::Precision precision_;
  std::vector<DenseLayer> packed_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<NodeEncoder>> idle_encoders_;
};

}  // namespace rowmill
