// Dropout: in training, zeroes a share of its input at random and scales the rest up.

#include "kernels/dropout.h"
#include "kernels/elementwise.h"
#include "nn/layer_kinds.h"

namespace rowmill::nn {
namespace {

class DropoutLayer final : public Layer {
 public:
  explicit DropoutLayer(const LayerSetup& setup)
      : Layer(setup), is_in_place_(HasGradientInPlace(model_, setup.index)) {}

  void Forward(const Chunk& chunk) override {
    kernels::Copy(chunk.Value(spec_.inputs[0]), chunk.Value(output_));
    if (chunk.step != nullptr) Drop(chunk, chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    Drop(chunk, chunk.Gradient(output_));
    const Matrix back = chunk.Gradient(spec_.inputs[0]);
    is_in_place_ ? kernels::Copy(chunk.Gradient(output_), back)
                 : kernels::Add(chunk.Gradient(output_), back);
  }

 private:
  // Each example's mask follows from its lane and its place there, so both passes draw the same.
  void Drop(const Chunk& chunk, Matrix values) const {
    const double share = spec_.constant[0];
    if (spec_.axis.kind == Axis::kNodes)
      return kernels::Dropout(
          share, Random(chunk.lane().stream, Purpose::kDropout, spec_.axis.index), values);
    const std::vector<uint32_t>& starts = chunk.batch.lane_starts;
    for (size_t example = chunk.first, row = 0; example < chunk.first + chunk.count; ++example) {
      const auto lane =
          static_cast<size_t>(std::ranges::upper_bound(starts, example) - starts.begin() - 1);
      const Random of_lane =
          chunk.step->random.For(output_.layer).For(chunk.step->first_lane + lane);
      const size_t rows = chunk.Examples(example, example + 1).RowsOn(spec_.axis).count;
      kernels::Dropout(share, of_lane.For(example - starts[lane]), values.Rows(row, rows));
      row += rows;
    }
  }

  const bool is_in_place_;
};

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
    .is_random = true,
    .takes_items = true};

}  // namespace rowmill::nn
