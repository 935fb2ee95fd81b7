// The layers that let one model learn several labels.

#include <array>
#include <vector>

#include "nn/layer_kinds.h"
#include "nn/pooling.h"

namespace rowmill::nn {
namespace {

// A mixture of experts. Its inputs are their outputs side by side, and a gate's logit for each.
class Mixture final : public Layer {
 public:
  using Layer::Layer;

  size_t kept_width() const override { return gate().width; }

  void Forward(const Chunk& chunk) override {
    const ConstMatrix experts = chunk.Value(spec_.inputs[0]);
    const ConstMatrix logits = chunk.Value(gate());
    const Matrix shares = chunk.Kept(output_.layer);
    const Matrix out = chunk.Value(output_);
    for (size_t i = 0; i < out.rows; ++i) {
      Softmax({logits[i], logits.cols}, {shares[i], shares.cols});
      WeighRows({experts[i], shares.cols, out.cols}, shares[i], out[i]);
    }
  }

  void Backward(const Chunk& chunk) override {
    const ConstMatrix experts = chunk.Value(spec_.inputs[0]);
    const Matrix expert_gradients = chunk.Gradient(spec_.inputs[0]);
    const Matrix logit_gradients = chunk.Gradient(gate());
    const ConstMatrix shares = chunk.Kept(output_.layer);
    const ConstMatrix out = chunk.Value(output_);
    const ConstMatrix gradient = chunk.Gradient(output_);
    for (size_t i = 0; i < out.rows; ++i) {
      WeighRowsBackward({experts[i], shares.cols, out.cols}, shares[i], out[i], gradient[i],
                        {expert_gradients[i], shares.cols, out.cols}, logit_gradients[i]);
    }
  }

 private:
  Slice gate() const { return spec_.inputs[1]; }
};

// The logit of the product of two probabilities, from theirs: -log(e^-a + e^-b + e^-(a+b)).
class Both final : public Layer {
 public:
  using Layer::Layer;

  size_t kept_width() const override { return 3; }

  void Forward(const Chunk& chunk) override {
    const ConstMatrix a = chunk.Value(spec_.inputs[0]);
    const ConstMatrix b = chunk.Value(spec_.inputs[1]);
    const Matrix shares = chunk.Kept(output_.layer);
    const Matrix out = chunk.Value(output_);
    for (size_t i = 0; i < out.rows; ++i) {
      const std::array terms = {-a[i][0], -b[i][0], -a[i][0] - b[i][0]};
      out[i][0] = static_cast<float>(-Softmax(terms, {shares[i], terms.size()}));
    }
  }

  void Backward(const Chunk& chunk) override {
    const ConstMatrix shares = chunk.Kept(output_.layer);
    const ConstMatrix gradient = chunk.Gradient(output_);
    for (size_t side = 0; side < 2; ++side) {
      const Matrix back = chunk.Gradient(spec_.inputs[side]);
      for (size_t i = 0; i < back.rows; ++i)
        back[i][0] += gradient[i][0] * (shares[i][side] + shares[i][2]);
    }
  }
};

}  // namespace

const LayerKind kMixtureLayer{
    .name = "mixture",
    .fits =
        [](const Architecture& /*model*/, const LayerSpec& layer) {
          return layer.inputs.size() == 2 && layer.inputs[1].width != 0 &&
                 layer.inputs[0].width == layer.width * layer.inputs[1].width;
        },
    .make = MakeLayer<Mixture>,
    .lower =
        [](const Architecture& /*model*/, const LayerSpec& layer,
           const std::vector<ValueId>& inputs, Program& program) {
          const ValueId experts = program.Reshape(inputs[0], layer.width);
          const ValueId shares = program.Reshape(program.Softmax(inputs[1]), 1);
          const ValueId weighed = program.Multiply(experts, shares);
          return program.Fold(program.Reshape(weighed, layer.inputs[0].width), layer.width);
        }};

const LayerKind kBothLayer{
    .name = "both",
    .fits = [](const Architecture& /*model*/,
               const LayerSpec& layer) { return layer.width == 1 && KeepsWidth(layer, 2); },
    .make = MakeLayer<Both>,
    .lower =
        [](const Architecture& /*model*/, const LayerSpec& /*layer*/,
           const std::vector<ValueId>& inputs, Program& program) {
          const ValueId terms =
              program.Concat({inputs[0], inputs[1], program.Add(inputs[0], inputs[1])});
          return program.Rescale(program.LogSumExp(program.Rescale(terms, -1)), -1);
        }};

}  // namespace rowmill::nn
