#include "nn/layers/message_layers.h"

#include <algorithm>
#include <numeric>

#include "kernels/elementwise.h"
#include "kernels/messages.h"
#include "nn/dense_math.h"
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

// R-GCN. To its second input, it adds each relation's matrix times the mean of that relation's
// messages from the first. The matrices are the rows of a sparse table.
class Relations final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    thread_local MatrixBuffer buffer;
    const ConstMatrix in = chunk.Value(spec_.inputs[0]);
    const Matrix out = chunk.Value(output_);
    kernels::Copy(chunk.Value(spec_.inputs[1]), out);
    Sized(chunk.activations[output_.layer].kept_buffer, chunk.lane().receivers.size(), in.cols);
    ForEachRun(chunk, [&](const Run& run) {
      kernels::Pool(in, run.messages, run.means);
      const Matrix products = Zeroed(buffer, run.means.rows, out.cols);
      AddProduct(run.means, run.matrix, products);
      kernels::Scatter(products, run.receivers, out);
    });
    if (spec_.relu) Relu(out);
  }

  void Backward(const Chunk& chunk) override {
    thread_local MatrixBuffer received_buffer;
    thread_local MatrixBuffer back_buffer;
    const Slice input = spec_.inputs[0];
    const Matrix gradient = chunk.Gradient(output_);
    if (spec_.relu) kernels::ReluBackward(chunk.Value(output_), gradient);
    kernels::Add(gradient, chunk.Gradient(spec_.inputs[1]));
    ForEachRun(chunk, [&](const Run& run) {
      const Matrix received = Sized(received_buffer, run.means.rows, gradient.cols);
      kernels::Pool(gradient, run.receivers, received);
      float* slot = chunk.table_gradients[table_][chunk.slots(table_)[run.use]];
      TransposedProduct(run.means, received, {slot, input.width, gradient.cols});
      if (!Learns(model_, input)) return;
      const Matrix back = Zeroed(back_buffer, run.means.rows, input.width);
      AddProductWithTransposed(received, run.matrix, back);
      kernels::Scatter(back, run.messages, chunk.Gradient(input));
    });
  }

 private:
  // One relation's part in this layer.
  struct Run {
    size_t use;
    ConstMatrix matrix;
    kernels::Bags messages;
    kernels::Bags receivers;
    Matrix means;
  };

  void ForEachRun(const Chunk& chunk, FunctionRef<void(const Run&)> visit) const {
    const GraphLane& lane = chunk.lane();
    const size_t inputs = spec_.inputs[0].width;
    const size_t receivers = chunk.RowsOn(spec_.axis).count;
    const Matrix means = chunk.activations[output_.layer].kept_buffer.view().Cols(0, inputs);
    size_t use = 0;
    for (const auto& [relation, begin, end] : lane.runs) {
      const uint32_t* first = &lane.receivers[begin];
      const auto count =
          static_cast<size_t>(std::lower_bound(first, first + (end - begin), receivers) - first);
      if (count == 0) continue;
      const float* row = chunk.weights[table_].view()[chunk.rows(table_)[use]];
      visit({.use = use++,
             .matrix = {row, inputs, spec_.width},
             .messages = lane.messages.bags().From(begin),
             .receivers = {first},
             .means = means.Rows(begin, count)});
    }
  }
};

}  // namespace

void SumMessages(ConstMatrix in, const WeightedLists& messages, Matrix out) {
  const size_t self = out.cols - in.cols;
  kernels::Copy(in, out.Cols(0, self));
  kernels::SumBags(in, messages.bags(), out.Cols(self, in.cols));
}

const LayerKind kNeighbourSumLayer{.name = "neighbour_sum", .make = MakeLayer<NeighbourSum>};
const LayerKind kNeighbourMaxLayer{.name = "neighbour_max", .make = MakeLayer<NeighbourMax>};
const LayerKind kRelationsLayer{.name = "relations", .make = MakeLayer<Relations>};

}  // namespace rowmill::nn
