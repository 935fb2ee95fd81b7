#include "nn/layers/message_layers.h"

#include <algorithm>
#include <numeric>

#include "kernels/elementwise.h"
#include "kernels/messages.h"
#include "nn/layer_kinds.h"
#include "nn/pooling.h"

namespace rowmill::nn {
namespace {

// See SumMessages.
class NeighbourSum final : public Layer {
 public:
  explicit NeighbourSum(const LayerSetup& setup)
      : Layer(setup),
        input_(spec_.inputs[0]),
        parts_(static_cast<uint32_t>(spec_.width / input_.width)),
        is_in_place_(HasGradientInPlace(model_, input_.layer)) {}

  void Forward(const Chunk& chunk) override {
    SumMessages(chunk.Value(input_), chunk.lane().messages, chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    if (is_in_place_) return BackwardInPlace(chunk);
    const ConstMatrix gradient = chunk.Gradient(output_);
    const Matrix back = chunk.Gradient(input_);
    const size_t self = spec_.width - input_.width;
    kernels::Add(gradient, Matching(chunk, back).Cols(0, self));
    kernels::Scatter(gradient.Cols(self, input_.width), chunk.lane().messages.bags(), back);
  }

 private:
  // Each sender collects its gradient, so the wide rows are passed over once.
  void BackwardInPlace(const Chunk& chunk) const {
    thread_local MatrixBuffer parts;
    thread_local WeightedLists returns;
    const ConstMatrix gradient = chunk.Gradient(output_);
    const Matrix senders = chunk.Value(input_);
    parts.Resize(gradient.rows * parts_, input_.width);
    kernels::Copy(gradient, {parts.view().data, gradient.rows, gradient.cols});
    ListReturns(chunk.lane().messages, gradient.rows, senders.rows, returns);
    kernels::SumBagsWherePositive(parts.view(), returns.bags(), senders);
  }

  // For each sender, the parts that its row went into, counted over all rows of the output.
  void ListReturns(const WeightedLists& messages, size_t receivers, size_t senders,
                   WeightedLists& returns) const {
    const auto for_each_use = [&](const auto& visit) {
      for (uint32_t node = 0; node < receivers && parts_ == 2; ++node) visit(node, node * 2, 1.0F);
      for (uint32_t node = 0; node < receivers; ++node) {
        for (size_t i = messages.offsets[node]; i < messages.offsets[node + 1]; ++i)
          visit(messages.positions[i], (node + 1) * parts_ - 1, messages.factors[i]);
      }
    };
    // A counting sort. Each list's start is kept one place late, and grows into its end.
    Buffer<uint32_t>& offsets = returns.offsets;
    offsets.assign(senders + 2, 0);
    for_each_use(
        [&](uint32_t sender, uint32_t /*part*/, float /*factor*/) { ++offsets[sender + 2]; });
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    returns.positions.resize(offsets.back());
    returns.factors.resize(offsets.back());
    for_each_use([&](uint32_t sender, uint32_t part, float factor) {
      const uint32_t place = offsets[sender + 1]++;
      returns.positions[place] = part;
      returns.factors[place] = factor;
    });
    offsets.pop_back();
  }

  const Slice input_;
  const uint32_t parts_;  // Of an output row: the node's own, if it is there, and the sum.
  const bool is_in_place_;
};

// The largest of each node's messages, column by column.
class NeighbourMax final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    kernels::Zero(chunk.Value(output_));
    AddLargest(chunk.Value(spec_.inputs[0]), chunk.lane().messages.bags(), chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    ScatterToLargest(chunk.Gradient(output_), chunk.Value(spec_.inputs[0]),
                     chunk.lane().messages.bags(), chunk.Gradient(spec_.inputs[0]));
  }
};

ValueId LowerNeighbourSum(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                          StepProgram& program) {
  const StepProgram::Lists lists = MessagesOf(layer, program);
  const ValueId sums = program.SumBags(program.Entries(inputs[0], lists), lists.owners, lists.bags);
  if (layer.width == layer.inputs[0].width) return sums;
  const Axis senders = program.model().layers[layer.inputs[0].layer].axis;
  return program.Concat({program.Matching(inputs[0], senders, layer.axis), sums});
}

ValueId LowerNeighbourMax(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                          StepProgram& program) {
  const StepProgram::Lists lists = MessagesOf(layer, program);
  const ValueId largest =
      program.KeepLargest(program.Entries(inputs[0], lists), lists.owners, lists.bags);
  return program.SumBags(largest, lists.owners, lists.bags);
}

}  // namespace

void SumMessages(ConstMatrix in, const WeightedLists& messages, Matrix out) {
  const size_t self = out.cols - in.cols;
  kernels::Copy(in, out.Cols(0, self));
  kernels::SumBags(in, messages.bags(), out.Cols(self, in.cols));
}

StepProgram::Lists MessagesOf(const LayerSpec& layer, StepProgram& program) {
  const StepProgram::Source senders =
      StepProgram::RowsOf(program.Value(layer.inputs[0]), program.DimensionOf(layer.inputs[0]));
  return program.ListsOf(senders, program.DimensionOf(layer.axis),
                         [](const Chunk& chunk) { return chunk.lane().messages.bags(); });
}

const LayerKind kNeighbourSumLayer{.name = "neighbour_sum",
                                   .make = MakeLayer<NeighbourSum>,
                                   .lower_step = LowerNeighbourSum,
                                   .joins_axes = true};
const LayerKind kNeighbourMaxLayer{.name = "neighbour_max",
                                   .make = MakeLayer<NeighbourMax>,
                                   .lower_step = LowerNeighbourMax,
                                   .joins_axes = true};

}  // namespace rowmill::nn
