// The layers of GCN, GraphSAGE and GAT.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "models/graph/graph_batch.h"
#include "models/graph/graph_model.h"
#include "nn/dense_math.h"

namespace rowmill {

// One lane's view of a step.
struct LaneContext {
  const GraphBatch& batch;
  size_t index;
  // For each table. A dense one that is a layer is also packed.
  std::span<const MatrixBuffer> weights;
  std::span<const DenseLayer> packed;
  // Empty outside training. A sparse table's rows are TableUses' slots; a dense one is the lane's
  // own.
  std::span<const Matrix> gradients;

  const GraphLane& lane() const { return batch.lanes[index]; }
  const uint32_t* rows(size_t table) const { return batch.uses[table].rows(index); }
  const uint32_t* slots(size_t table) const { return batch.uses[table].slots(index); }
};

// One round of messages. `in` has a row for each node that sends, and `out` for the first few of
// them, which receive. An object keeps what its backward pass needs of its last forward pass.
class Convolution {
 public:
  virtual ~Convolution() = default;

  virtual void Forward(const LaneContext& context, ConstMatrix in, bool relu, Matrix out) = 0;
  // `gradient` is from before the ReLU. Adds to `in_gradient`, unless that is null.
  virtual void Backward(const LaneContext& context, ConstMatrix in, ConstMatrix gradient,
                        Matrix in_gradient) = 0;
  // As Backward, where `in` is a ReLU's output. Returns the gradient from before that ReLU, which
  // may have taken the place of `in`.
  virtual Matrix BackwardThroughRelu(const LaneContext& context, Matrix in, ConstMatrix gradient);

 private:
  MatrixBuffer in_gradient_;
};

// The weighted sums of the messages to the first `receivers` nodes, beside their own rows if
// `with_self`.
Matrix SumMessages(ConstMatrix in, const WeightedLists& messages, size_t receivers, bool with_self,
                   MatrixBuffer& buffer);

std::unique_ptr<Convolution> MakeConvolution(const GraphModel& model, size_t index);

}  // namespace rowmill
