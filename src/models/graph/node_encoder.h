// Computes the embeddings of nodes.
#pragma once

#include <memory>
#include <vector>

#include "models/graph/convolutions.h"

namespace rowmill {

// Takes one lane's subgraph from its features through a network's layers. Each layer computes only
// the nodes that the next one reads.
class NodeEncoder {
 public:
  explicit NodeEncoder(const GraphModel& model);

  // Goes through as many layers as the subgraph has hops. Returns a row for each distinct seed.
  ConstMatrix Forward(const LaneContext& context);
  // Zeros, for the loss to add the gradient of those rows to.
  Matrix OutputGradient();
  void Backward(const LaneContext& context);

 private:
  ConstMatrix Input(const LaneContext& context);
  void InputBackward(const LaneContext& context, Matrix gradient) const;
  // Before layer `layer`, in training.
  void Drop(const LaneContext& context, size_t layer, Matrix values) const;

  const GraphModel& model_;
  std::vector<std::unique_ptr<Convolution>> layers_;
  ConstMatrix input_;
  std::vector<Matrix> outputs_;        // Of each layer. The backward pass overwrites hidden ones.
  std::vector<MatrixBuffer> buffers_;  // For the input, then for those.
  MatrixBuffer input_gradient_buffer_;
  MatrixBuffer output_gradient_buffer_;
  Matrix output_gradient_;
};

}  // namespace rowmill
