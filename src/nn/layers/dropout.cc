// Dropout: in training, zeroes a share of its input at random and scales the rest up.

#include "kernels/dropout.h"
#include "kernels/elementwise.h"
#include "nn/layer_kinds.h"

namespace rowmill::nn {
namespace {

// Each example's mask follows from its lane and its place there, so both passes draw the same.
void Drop(const Chunk& chunk, size_t layer, Matrix values) {
  const LayerSpec& spec = chunk.model.layers[layer];
  const double share = spec.constant[0];
  if (spec.axis.kind == Axis::kNodes)
    return kernels::Dropout(share, Random(chunk.lane().stream, Purpose::kDropout, spec.axis.index),
                            values);
  const std::vector<uint32_t>& starts = chunk.batch.lane_starts;
  for (size_t example = chunk.first, row = 0; example < chunk.first + chunk.count; ++example) {
    const auto lane =
        static_cast<size_t>(std::ranges::upper_bound(starts, example) - starts.begin() - 1);
    const Random of_lane = chunk.step->random.For(layer).For(chunk.step->first_lane + lane);
    const size_t rows = chunk.Examples(example, example + 1).RowsOn(spec.axis).count;
    kernels::Dropout(share, of_lane.For(example - starts[lane]), values.Rows(row, rows));
    row += rows;
  }
}

class DropoutLayer final : public Layer {
 public:
  explicit DropoutLayer(const LayerSetup& setup)
      : Layer(setup), is_in_place_(HasGradientInPlace(model_, setup.index)) {}

  void Forward(const Chunk& chunk) override {
    kernels::Copy(chunk.Value(spec_.inputs[0]), chunk.Value(output_));
    if (chunk.step != nullptr) Drop(chunk, output_.layer, chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    Drop(chunk, output_.layer, chunk.Gradient(output_));
    const Matrix back = chunk.Gradient(spec_.inputs[0]);
    is_in_place_ ? kernels::Copy(chunk.Gradient(output_), back)
                 : kernels::Add(chunk.Gradient(output_), back);
  }

 private:
  const bool is_in_place_;
};

// The host draws the mask, so that a device drops what the CPU would. It goes as a bit an entry.
ValueId LowerDropout(const LayerSpec& layer, const std::vector<ValueId>& inputs,
                     StepProgram& program) {
  constexpr size_t kBits = 32;
  const auto index = static_cast<size_t>(&layer - program.model().layers.data());
  const auto fill = [index, width = layer.width](const FedLane& lane, IndexMatrix out) {
    thread_local MatrixBuffer buffer;
    buffer.Resize(out.rows, out.cols * kBits);
    const Matrix kept = buffer.view();
    std::fill_n(kept.data, kept.rows * kept.cols, 1.0F);
    Drop(lane.chunk, index, kept.Cols(0, width));
    for (size_t word = 0; word < out.rows * out.cols; ++word) {
      uint32_t bits = 0;
      for (size_t bit = 0; bit < kBits; ++bit)
        bits |= (kept.data[word * kBits + bit] != 0 ? 1U : 0U) << bit;
      out.data[word] = static_cast<int32_t>(bits);
    }
  };
  const ValueId words =
      program.Indexes(program.DimensionOf(layer.axis), DivideUp(layer.width, kBits), fill);
  return program.Rescale(program.Multiply(inputs[0], program.Bits(words, layer.width)),
                         kernels::DropoutScale(layer.constant[0]));
}

}  // namespace

const LayerKind kDropoutLayer{
    .name = "dropout",
    .fits =
        [](const Architecture& /*model*/, const LayerSpec& layer) {
          return KeepsWidth(layer, 1) && layer.constant.size() == 1 && layer.constant[0] >= 0 &&
                 layer.constant[0] < 1;
        },
    .make = MakeLayer<DropoutLayer>,
    .lower = [](const Architecture& /*model*/, const LayerSpec& /*layer*/,
                const std::vector<ValueId>& inputs, Program& /*program*/) { return inputs[0]; },
    .lower_step = LowerDropout,
    .takes_items = true};

}  // namespace rowmill::nn
