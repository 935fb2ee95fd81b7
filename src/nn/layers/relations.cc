// R-GCN's layer. To its second input, it adds each relation's matrix times the mean of that
// relation's messages from the first. The matrices are the rows of a sparse table.

#include <algorithm>
#include <vector>

#include "kernels/elementwise.h"
#include "nn/dense_math.h"
#include "nn/layer_kinds.h"

namespace rowmill::nn {
namespace {

// Some of a lane's lists of messages, all of one relation.
struct RelationLists {
  size_t use = 0;  // Of the table.
  size_t first = 0;
  size_t count = 0;
};

// Those that go to the layer's nodes, in pieces of at most so many.
std::vector<RelationLists> ListsFor(const Chunk& chunk, const LayerSpec& layer, size_t most) {
  const GraphLane& lane = chunk.lane();
  const size_t receivers = chunk.RowsOn(layer.axis).count;
  std::vector<RelationLists> pieces;
  size_t use = 0;
  for (const auto& [relation, begin, end] : lane.runs) {
    const uint32_t* first = &lane.receivers[begin];
    const auto count =
        static_cast<size_t>(std::lower_bound(first, first + (end - begin), receivers) - first);
    for (size_t done = 0; done < count; done += pieces.back().count)
      pieces.push_back({use, begin + done, std::min(most, count - done)});
    use += count != 0 ? 1 : 0;
  }
  return pieces;
}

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
    const Matrix means = chunk.activations[output_.layer].kept_buffer.view().Cols(0, inputs);
    for (const auto& [use, begin, count] : ListsFor(chunk, spec_, SIZE_MAX)) {
      const float* row = chunk.weights[table_].view()[chunk.rows(table_)[use]];
      visit({.use = use,
             .matrix = {row, inputs, spec_.width},
             .messages = lane.messages.bags().From(begin),
             .receivers = {&lane.receivers[begin]},
             .means = means.Rows(begin, count)});
    }
  }
};

// On a device, each relation's lists are cut into tiles of one size, so that one product serves
// all.
ValueId LowerRelations(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                       StepProgram& program) {
  constexpr size_t kTile = 32;
  const auto tiles_of = [&layer](const Chunk& chunk) { return ListsFor(chunk, layer, kTile); };
  // Calls visit(the place of a message's list among all the tiles', the message).
  const auto for_each_message = [tiles_of](const Chunk& chunk, const auto& visit) {
    const Buffer<uint32_t>& offsets = chunk.lane().messages.offsets;
    for (size_t start = 0; const RelationLists& tile : tiles_of(chunk)) {
      for (size_t i = 0; i < tile.count; ++i) {
        for (size_t at = offsets[tile.first + i]; at < offsets[tile.first + i + 1]; ++at)
          visit(start + i, at);
      }
      start += kTile;
    }
  };
  const Dimension senders = program.DimensionOf(layer.inputs[0]);
  const Dimension nodes = program.DimensionOf(layer.axis);
  const Dimension tiles =
      program.NewDimension([=](const Chunk& chunk) { return tiles_of(chunk).size(); });
  const Dimension messages = program.NewDimension([=](const Chunk& chunk) {
    size_t count = 0;
    for_each_message(chunk, [&](size_t /*list*/, size_t /*at*/) { ++count; });
    return count;
  });

  const ValueId places = program.Indexes(messages, 1, [=](const FedLane& lane, IndexMatrix out) {
    for_each_message(lane.chunk, [&](size_t /*list*/, size_t at) {
      *out.data++ = lane.On(senders)(lane.chunk.lane().messages.positions[at]);
    });
  });
  const ValueId factors = program.Floats(messages, 1, [=](const FedLane& lane, Matrix out) {
    for_each_message(lane.chunk, [&](size_t /*list*/, size_t at) {
      *out.data++ = lane.chunk.lane().messages.factors[at];
    });
  });
  const ValueId lists = program.Owners(messages, 1, [=](const FedLane& lane, IndexMatrix out) {
    for_each_message(lane.chunk, [&](size_t list, size_t /*at*/) {
      *out.data++ = static_cast<int32_t>(lane.rows[tiles].first * kTile + list);
    });
  });
  const ValueId receivers = program.Owners(tiles, kTile, [=](const FedLane& lane, IndexMatrix out) {
    for (const RelationLists& tile : tiles_of(lane.chunk)) {
      for (size_t i = 0; i < kTile; ++i)
        *out.data++ =
            i < tile.count ? lane.On(nodes)(lane.chunk.lane().receivers[tile.first + i]) : -1;
    }
  });
  const size_t table = layer.table_index;
  const StepProgram::Source matrices = program.RowsOf(table);
  const ValueId relations = program.Indexes(tiles, 1, [=](const FedLane& lane, IndexMatrix out) {
    for (const RelationLists& tile : tiles_of(lane.chunk))
      *out.data++ = matrices.placement(lane)(lane.chunk.rows(table)[tile.use]);
  });

  const ValueId means = program.SumBags(program.Multiply(program.Take(inputs[0], places), factors),
                                        lists, tiles, kTile);
  const ValueId tiled = program.Reshape(means, kTile * layer.inputs[0].width);
  const ValueId products = program.TileProducts(tiled, program.Take(matrices.values, relations),
                                                kTile, /*transposed=*/false);
  const ValueId sums = program.Add(inputs[1], program.SumBags(products, receivers, nodes));
  return layer.relu ? program.LeakyRelu(sums, 0) : sums;
}

}  // namespace

const LayerKind kRelationsLayer{.name = "relations",
                                .make = MakeLayer<Relations>,
                                .lower_step = LowerRelations,
                                .joins_axes = true};

}  // namespace rowmill::nn
