#include "model/layers.h"

#include <algorithm>

#include "base/error.h"
#include "base/math.h"
#include "kernels/elementwise.h"
#include "kernels/interactions.h"
#include "kernels/rows.h"

namespace rowmill {
namespace {

void Copy(ConstMatrix from, Matrix to) {
  for (size_t row = 0; row < to.rows; ++row) std::copy_n(from[row], to.cols, to[row]);
}

// Each field's vector, then the numbers. Network takes its gradient to the tables.
class Input final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    const Matrix out = chunk.Value(output_);
    const size_t dim = model_.dim;
    for (size_t field = 0; field < model_.fields && dim != 0; ++field) {
      kernels::Pool(chunk.weights[field].view(), chunk.batch.fields[field].bags().From(chunk.first),
                    out.Cols(field * dim, dim));
    }
    Copy(chunk.batch.numbers.view().Rows(chunk.first, chunk.count),
         out.Cols(model_.fields * dim, model_.numbers));
  }
};

// The sum of the weights that follow the vectors. Network takes its gradient to the tables.
class FirstOrder final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    const Matrix out = chunk.Value(output_);
    kernels::Zero(out);
    for (size_t field = 0; field < model_.fields; ++field) {
      kernels::AddPooled(chunk.weights[field].view().Cols(model_.dim, out.cols),
                         chunk.batch.fields[field].bags().From(chunk.first), out);
    }
  }
};

class PairSum final : public Layer {
 public:
  using Layer::Layer;

  void Resize(size_t examples) override { sums_.Resize(examples, model_.dim); }

  void Forward(const Chunk& chunk) override {
    kernels::PairSum(chunk.Value(spec_.inputs[0]), model_.dim, Sums(chunk), chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    kernels::PairSumBackward(chunk.Value(spec_.inputs[0]), Sums(chunk), chunk.Gradient(output_),
                             chunk.Gradient(spec_.inputs[0]));
  }

 private:
  Matrix Sums(const Chunk& chunk) { return sums_.view().Rows(chunk.first, chunk.count); }

  MatrixBuffer sums_;
};

class PairDots final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    kernels::PairDots(chunk.Value(spec_.inputs[0]), model_.dim, chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    kernels::PairDotsBackward(chunk.Value(spec_.inputs[0]), model_.dim, chunk.Gradient(output_),
                              chunk.Gradient(spec_.inputs[0]));
  }
};

class Concat final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    size_t at = 0;
    for (const Slice& input : spec_.inputs) {
      Copy(chunk.Value(input), chunk.Value(output_.Sub(at, input.width)));
      at += input.width;
    }
  }

  void Backward(const Chunk& chunk) override {
    size_t at = 0;
    for (const Slice& input : spec_.inputs) {
      kernels::Add(chunk.Gradient(output_.Sub(at, input.width)), chunk.Gradient(input));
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
    Copy(chunk.Value(in[2]), chunk.Value(output_));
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
    for (size_t row = 0; row < out.rows; ++row)
      std::fill_n(out[row], out.cols, static_cast<float>(spec_.constant));
    for (const Slice& input : spec_.inputs) kernels::Add(chunk.Value(input), out);
  }

  void Backward(const Chunk& chunk) override {
    for (const Slice& input : spec_.inputs)
      kernels::Add(chunk.Gradient(output_), chunk.Gradient(input));
  }
};

}  // namespace

Linear::Linear(const Architecture& model, size_t index, size_t table)
    : Layer(model, index),
      table_(table),
      input_(spec_.inputs[0]),
      input_learns_(input_.layer != 0 || input_.first < model.fields * model.dim) {}

void Linear::PackForForward(ConstMatrix weights) {
  weights_.Resize(input_.width, spec_.width);
  weights_.Pack(weights.Rows(0, input_.width));
  bias_.assign(weights[input_.width], weights[input_.width] + spec_.width);
}

void Linear::PackForBackward(ConstMatrix weights) {
  if (!input_learns_) return;
  transposed_.Resize(spec_.width, input_.width);
  transposed_.PackTransposed(weights.Rows(0, input_.width));
}

void Linear::Forward(const Chunk& chunk) {
  kernels::Affine(chunk.Value(input_), weights_, bias_.data(), spec_.relu, chunk.Value(output_));
}

void Linear::Backward(const Chunk& chunk) {
  const Matrix delta = chunk.Gradient(output_);
  if (spec_.relu) kernels::ReluBackward(chunk.Value(output_), delta);
  deltas_.Pack(delta, chunk.first);
  if (input_learns_) kernels::AddProduct(delta, transposed_, chunk.Gradient(input_));
}

size_t Linear::gradient_parts() const {
  return DivideUp(input_.width, kernels::kTransposedCols) + 1;
}

Matrix Linear::Gradient(size_t part, const Chunk& whole_batch, Matrix out) const {
  // The bias is the weight of an input that is always 1.
  static constexpr float kOne = 1;
  const size_t first = std::min(part * kernels::kTransposedCols, input_.width);
  const size_t count = std::min(kernels::kTransposedCols, input_.width - first);
  const ConstMatrix inputs = count == 0 ? ConstMatrix{&kOne, whole_batch.count, 1, 0}
                                        : whole_batch.Value(input_.Sub(first, count));
  const Matrix rows = out.Rows(first, inputs.cols);
  kernels::TransposedProduct(inputs, deltas_, whole_batch.batch.lane_starts, rows);
  return rows;
}

std::unique_ptr<Layer> MakeLayer(const Architecture& model, size_t index) {
  switch (model.layers[index].type) {
    case LayerType::kInput:
      return std::make_unique<Input>(model, index);
    case LayerType::kFirstOrder:
      return std::make_unique<FirstOrder>(model, index);
    case LayerType::kPairSum:
      return std::make_unique<PairSum>(model, index);
    case LayerType::kPairDots:
      return std::make_unique<PairDots>(model, index);
    case LayerType::kConcat:
      return std::make_unique<Concat>(model, index);
    case LayerType::kCross:
      return std::make_unique<Cross>(model, index);
    case LayerType::kSum:
      return std::make_unique<Sum>(model, index);
    case LayerType::kLinear:
      break;
  }
  CheckFailed("a layer without weights", __FILE__, __LINE__);
}

}  // namespace rowmill
