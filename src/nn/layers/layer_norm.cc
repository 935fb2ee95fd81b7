// Layer normalisation: brings each example's values to mean 0 and variance 1, and then scales and
// shifts each column. The table's first row is the scale less 1, and its second is the shift.

#include <array>
#include <cmath>

#include "nn/layer_kinds.h"
#include "table/lane_sum.h"

namespace rowmill {
namespace {

constexpr float kEpsilon = 1e-5F;

class LayerNorm final : public Layer {
 public:
  using Layer::Layer;

  void Resize(size_t examples) override {
    normalised_.Resize(examples, spec_.width);
    inverse_deviations_.resize(examples);
  }

  void PrepareForward(ConstMatrix parameters) override {
    scales_.assign(parameters[0], parameters[0] + spec_.width);
    for (float& scale : scales_) scale += 1;
    shifts_.assign(parameters[1], parameters[1] + spec_.width);
  }

  void Forward(const Chunk& chunk) override {
    const ConstMatrix in = chunk.Value(spec_.inputs[0]);
    const Matrix out = chunk.Value(output_);
    for (size_t row = 0; row < chunk.count; ++row) {
      float* normal = normalised_.view()[chunk.first + row];
      const float mean = MeanOf([&](size_t c) { return in[row][c]; });
      for (size_t c = 0; c < in.cols; ++c) normal[c] = in[row][c] - mean;
      const float variance = MeanOf([&](size_t c) { return normal[c] * normal[c]; });
      const float inverse = inverse_deviations_[chunk.first + row] =
          1 / std::sqrt(variance + kEpsilon);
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
    for (size_t row = 0; row < chunk.count; ++row) {
      const float* normal = normalised_.view()[chunk.first + row];
      const auto of_normal = [&](size_t c) { return gradient[row][c] * scales_[c]; };
      const float mean = MeanOf(of_normal);
      const float along = MeanOf([&](size_t c) { return of_normal(c) * normal[c]; });
      const float inverse = inverse_deviations_[chunk.first + row];
      for (size_t c = 0; c < back.cols; ++c)
        back[row][c] += (of_normal(c) - mean - along * normal[c]) * inverse;
    }
  }

  size_t gradient_parts() const override { return 1; }

  Matrix Gradient(size_t /*part*/, const Chunk& whole_batch, Matrix out) const override {
    const std::vector<uint32_t>& starts = whole_batch.batch.lane_starts;
    SumLanes(LaneSums(whole_batch.Gradient(output_), normalised_.view(), starts),
             static_cast<uint32_t>(starts.size() - 1), out);
    return out;
  }

 private:
  class LaneSums final : public LaneGradients {
   public:
    LaneSums(ConstMatrix gradient, ConstMatrix normal, std::span<const uint32_t> starts)
        : gradient_(gradient), normalised_(normal), starts_(starts) {}

    void AddLane(uint32_t lane, Matrix sums) const override {
      for (size_t row = starts_[lane]; row < starts_[lane + 1]; ++row) {
        for (size_t c = 0; c < sums.cols; ++c) {
          sums[0][c] += gradient_[row][c] * normalised_[row][c];
          sums[1][c] += gradient_[row][c];
        }
      }
    }

    void ForEachTouched(LaneRange /*lanes*/,
                        FunctionRef<void(std::span<const uint32_t>)> visit) const override {
      visit(std::array<uint32_t, 2>{0, 1});
    }

   private:
    ConstMatrix gradient_;
    ConstMatrix normalised_;
    std::span<const uint32_t> starts_;
  };

  template <class Term>
  float MeanOf(const Term& term) const {
    float sum = 0;
    for (size_t c = 0; c < spec_.width; ++c) sum += term(c);
    return sum / static_cast<float>(spec_.width);
  }

  std::vector<float> scales_;
  std::vector<float> shifts_;
  MatrixBuffer normalised_;
  std::vector<float> inverse_deviations_;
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
    .parameters = [](const LayerSpec& /*layer*/) { return ParameterShape{.rows = 2}; }};

}  // namespace rowmill
