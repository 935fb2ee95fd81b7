// The layers that give the nodes of a subgraph their first vectors, and so start a graph network.

#include "kernels/elementwise.h"
#include "kernels/sparse/rows.h"
#include "nn/layer_kinds.h"

namespace rowmill::nn {
namespace {

// After a round of messages, they are the sums that came with the sample.
ConstMatrix NumbersOf(const Chunk& chunk, Axis nodes) {
  if (nodes.index != 0) return chunk.lane().summed;
  return chunk.graph().dense.Rows(chunk.lane().first_node, chunk.subgraph().nodes.size());
}

kernels::Bags BagsOf(const Chunk& chunk, const uint32_t* uses_of_all_lanes) {
  return {.positions = uses_of_all_lanes,
          .offsets = chunk.graph().sparse_offsets.data() + chunk.lane().first_node,
          .factors = chunk.graph().sparse_factors.data()};
}

// The nodes' numbers.
class DenseFeatures final : public Layer {
 public:
  using Layer::Layer;

  // No layer writes to them, so they stay where they are.
  void Forward(const Chunk& chunk) override {
    const ConstMatrix own = NumbersOf(chunk, spec_.axis);
    chunk.activations[output_.layer].values = {.data = const_cast<float*>(own.data),
                                               .rows = own.rows,
                                               .cols = own.cols,
                                               .stride = own.stride};
  }
};

// The weighted sum of the rows of each node's sparse features.
class SparseFeatures final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    kernels::Pool(chunk.weights[table_].view(), BagsOf(chunk, chunk.graph().uses[table_].rows(0)),
                  chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    kernels::Scatter(chunk.Gradient(output_), BagsOf(chunk, chunk.graph().uses[table_].slots(0)),
                     chunk.table_gradients[table_]);
  }
};

// Each node's own row.
class NodeVectors final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    kernels::Pool(chunk.weights[table_].view(), {chunk.rows(table_)}, chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    kernels::Scatter(chunk.Gradient(output_), {chunk.slots(table_)}, chunk.table_gradients[table_]);
  }
};

ValueId LowerDenseFeatures(const LayerSpec& layer, const std::vector<ValueId>& /*inputs*/,
                           StepProgram& program) {
  return program.Floats(program.DimensionOf(layer.axis), layer.width,
                        [&layer](const FedLane& lane, Matrix out) {
                          kernels::Copy(NumbersOf(lane.chunk, layer.axis), out);
                        });
}

ValueId LowerSparseFeatures(const LayerSpec& layer, const std::vector<ValueId>& /*inputs*/,
                            StepProgram& program) {
  const size_t table = layer.table_index;
  return program.Pool(
      program.RowsOf(table), program.DimensionOf(layer.axis),
      [table](const Chunk& chunk) { return BagsOf(chunk, chunk.graph().uses[table].rows(0)); });
}

ValueId LowerNodeVectors(const LayerSpec& layer, const std::vector<ValueId>& /*inputs*/,
                         StepProgram& program) {
  const size_t table = layer.table_index;
  return program.Gather(program.RowsOf(table), program.DimensionOf(layer.axis),
                        [table](const Chunk& chunk) { return chunk.rows(table); });
}

}  // namespace

const LayerKind kDenseFeaturesLayer{
    .name = "dense_features", .make = MakeLayer<DenseFeatures>, .lower_step = LowerDenseFeatures};
const LayerKind kSparseFeaturesLayer{.name = "sparse_features",
                                     .make = MakeLayer<SparseFeatures>,
                                     .lower_step = LowerSparseFeatures};
const LayerKind kNodeVectorsLayer{
    .name = "node_vectors", .make = MakeLayer<NodeVectors>, .lower_step = LowerNodeVectors};

}  // namespace rowmill::nn
