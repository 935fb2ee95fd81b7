// The layers that join several inputs, and have no parameters.

#include "kernels/elementwise.h"
#include "nn/layer_kinds.h"

namespace rowmill::nn {
namespace {

class Concat final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    size_t at = 0;
    for (const Slice& input : spec_.inputs) {
      kernels::Copy(Matching(chunk, chunk.Value(input)), chunk.Value(output_.Sub(at, input.width)));
      at += input.width;
    }
  }

  void Backward(const Chunk& chunk) override {
    size_t at = 0;
    for (const Slice& input : spec_.inputs) {
      if (Learns(model_, input))
        kernels::Add(chunk.Gradient(output_.Sub(at, input.width)),
                     Matching(chunk, chunk.Gradient(input)));
      at += input.width;
    }
  }
};

// a * b + c, element by element.
class Cross final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    const std::vector<Slice>& in = spec_.inputs;
    kernels::Copy(chunk.Value(in[2]), chunk.Value(output_));
    kernels::AddTimes(chunk.Value(in[0]), chunk.Value(in[1]), chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    const std::vector<Slice>& in = spec_.inputs;
    const Matrix gradient = chunk.Gradient(output_);
    kernels::AddTimes(gradient, chunk.Value(in[1]), chunk.Gradient(in[0]));
    kernels::AddTimes(gradient, chunk.Value(in[0]), chunk.Gradient(in[1]));
    kernels::Add(gradient, chunk.Gradient(in[2]));
  }
};

class Sum final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    const Matrix out = chunk.Value(output_);
    for (size_t row = 0; row < out.rows; ++row) {
      for (size_t c = 0; c < out.cols; ++c) out[row][c] = static_cast<float>(spec_.constant[c]);
    }
    for (const Slice& input : spec_.inputs) kernels::Add(chunk.Value(input), out);
  }

  void Backward(const Chunk& chunk) override {
    for (const Slice& input : spec_.inputs)
      kernels::Add(chunk.Gradient(output_), chunk.Gradient(input));
  }
};

}  // namespace

const LayerKind kConcatLayer{.name = "concat",
                             .fits =
                                 [](const Architecture& /*model*/, const LayerSpec& layer) {
                                   size_t width = 0;
                                   for (const Slice& input : layer.inputs) width += input.width;
                                   return layer.width == width;
                                 },
                             .make = MakeLayer<Concat>,
                             .lower = [](const Architecture& /*model*/, const LayerSpec& /*layer*/,
                                         const std::vector<ValueId>& inputs,
                                         Program& program) { return program.Concat(inputs); },
                             .takes_items = true};

const LayerKind kCrossLayer{.name = "cross",
                            .fits = [](const Architecture& /*model*/,
                                       const LayerSpec& layer) { return KeepsWidth(layer, 3); },
                            .make = MakeLayer<Cross>,
                            .lower =
                                [](const Architecture& /*model*/, const LayerSpec& /*layer*/,
                                   const std::vector<ValueId>& inputs, Program& program) {
                                  return program.Add(program.Multiply(inputs[0], inputs[1]),
                                                     inputs[2]);
                                },
                            .takes_items = true};

const LayerKind kSumLayer{.name = "sum",
                          .fits =
                              [](const Architecture& /*model*/, const LayerSpec& layer) {
                                return !layer.inputs.empty() &&
                                       KeepsWidth(layer, layer.inputs.size()) &&
                                       layer.constant.size() == layer.width;
                              },
                          .make = MakeLayer<Sum>,
                          .lower =
                              [](const Architecture& /*model*/, const LayerSpec& layer,
                                 const std::vector<ValueId>& inputs, Program& program) {
                                ValueId sum = inputs[0];
                                for (size_t i = 1; i < inputs.size(); ++i)
                                  sum = program.Add(sum, inputs[i]);
                                return program.Rescale(sum, 1, layer.constant);
                              },
                          .takes_items = true};

}  // namespace rowmill::nn
