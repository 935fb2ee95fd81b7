// Layer normalisation: brings each example's values to mean 0 and variance 1, and then scales and
// shifts each column. The table's first row is the scale less 1, and its second is the shift.

#include <cmath>

#include "nn/layer_kinds.h"

namespace rowmill::nn {
namespace {

constexpr float kEpsilon = 1e-5F;

class LayerNorm final : public Layer {
 public:
  using Layer::Layer;

  // The normalised values, and then the inverse of their deviation.
  size_t kept_width() const override { return spec_.width + 1; }

  void Prepare(ConstMatrix parameters, RowRange /*tile*/, bool /*for_backward*/) override {
    scales_.assign(parameters[0], parameters[0] + spec_.width);
    for (float& scale : scales_) scale += 1;
    shifts_.assign(parameters[1], parameters[1] + spec_.width);
  }

  void Forward(const Chunk& chunk) override {
    const ConstMatrix in = chunk.Value(spec_.inputs[0]);
    const Matrix out = chunk.Value(output_);
    const Matrix kept = chunk.Kept(output_.layer);
    for (size_t row = 0; row < kept.rows; ++row) {
      float* normal = kept[row];
      const float mean = MeanOf([&](size_t c) { return in[row][c]; });
      for (size_t c = 0; c < in.cols; ++c) normal[c] = in[row][c] - mean;
      const float variance = MeanOf([&](size_t c) { return normal[c] * normal[c]; });
      const float inverse = normal[spec_.width] = 1 / std::sqrt(variance + kEpsilon);
      for (size_t c = 0; c < in.cols; ++c) {
        normal[c] *= inverse;
        out[row][c] = normal[c] * scales_[c] + shifts_[c];
      }
    }
  }

  // Moving the mean or the spread of the input changes nothing, so those parts are taken out.
  void Backward(const Chunk& chunk) override {
    const ConstMatrix gradient = chunk.Gradient(output_);
    const Matrix back = chunk.Gradient(spec_.inputs[0]);
    const ConstMatrix kept = chunk.Kept(output_.layer);
    for (size_t row = 0; row < kept.rows; ++row) {
      const float* normal = kept[row];
      const auto of_normal = [&](size_t c) { return gradient[row][c] * scales_[c]; };
      const float mean = MeanOf(of_normal);
      const float along = MeanOf([&](size_t c) { return of_normal(c) * normal[c]; });
      const float inverse = normal[spec_.width];
      for (size_t c = 0; c < back.cols; ++c)
        back[row][c] += (of_normal(c) - mean - along * normal[c]) * inverse;
    }
  }

  void AddLaneGradient(const Chunk& lane, Matrix sums) const override {
    const ConstMatrix gradient = lane.Gradient(output_);
    const ConstMatrix normal = lane.Kept(output_.layer);
    for (size_t row = 0; row < gradient.rows; ++row) {
      for (size_t c = 0; c < sums.cols; ++c) {
        sums[0][c] += gradient[row][c] * normal[row][c];
        sums[1][c] += gradient[row][c];
      }
    }
  }

 private:
  template <class Term>
  float MeanOf(const Term& term) const {
    float sum = 0;
    for (size_t c = 0; c < spec_.width; ++c) sum += term(c);
    return sum / static_cast<float>(spec_.width);
  }

  std::vector<float> scales_;
  std::vector<float> shifts_;
};

ValueId LowerLayerNorm(const Architecture& /*model*/, const LayerSpec& layer,
                       const std::vector<ValueId>& inputs, Program& program) {
  const auto mean_of = [&](ValueId x, double plus) {
    return program.Rescale(program.Fold(x, 1), 1 / static_cast<double>(layer.width), {plus});
  };
  const ValueId centred = program.Subtract(inputs[0], mean_of(inputs[0], 0));
  const ValueId variance = mean_of(program.Multiply(centred, centred), kEpsilon);
  const ValueId normal = program.Multiply(centred, program.InverseRoot(variance));
  const ValueId scaled =
      program.Add(normal, program.Multiply(normal, program.Parameters(1, layer.width)));
  return program.Add(scaled, program.Parameters(1, layer.width));
}

}  // namespace

const LayerKind kLayerNormLayer{
    .name = "layer_norm",
    .fits = [](const Architecture& /*model*/,
               const LayerSpec& layer) { return layer.width != 0 && KeepsWidth(layer, 1); },
    .make = MakeLayer<LayerNorm>,
    .lower = LowerLayerNorm,
    .parameters = [](const LayerSpec& /*layer*/) { return ParameterShape{.rows = 2}; },
    .takes_items = true};

}  // namespace rowmill::nn
