#include "model/layers.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/elementwise.h"
#include "kernels/interactions.h"
#include "kernels/rows.h"
#include "model/pooling.h"

namespace rowmill {
namespace {

using Reduction = FieldSpec::Reduction;

// Takes `gradient` back through a field's pooling, to the columns of its table from `first` on.
void Unpool(const Chunk& chunk, size_t field, FieldSpec spec, ConstMatrix gradient, size_t first,
            Matrix sums) {
  const ConstMatrix rows = chunk.weights[spec.table].view().Cols(first, gradient.cols);
  const Matrix to = sums.Cols(first, gradient.cols);
  spec.reduction == Reduction::kMax ? ScatterToLargest(gradient, rows, chunk.BagsOf(field), to)
                                    : kernels::Scatter(gradient, chunk.BagsOf(field), to);
}

// Each field's vector, then the numbers.
class Input final : public Layer {
 public:
  Input(const Architecture& model, size_t index, bool gathers)
      : Layer(model, index), gathers_(gathers) {}

  void Forward(const Chunk& chunk) override {
    const Matrix out = chunk.Value(output_);
    const size_t dim = model_.dim;
    for (size_t field = 0; field < model_.fields.size() && gathers_; ++field) {
      const ConstMatrix rows = VectorsOf(chunk, field);
      const Matrix vectors = out.Cols(field * dim, rows.cols);
      const bool is_max = model_.fields[field].reduction == Reduction::kMax;
      if (is_max || rows.cols < dim) kernels::Zero(out.Cols(field * dim, dim));
      is_max ? AddLargest(rows, chunk.BagsOf(field), vectors)
             : kernels::Pool(rows, chunk.BagsOf(field), vectors);
    }
    kernels::Copy(chunk.batch.numbers.view().Rows(chunk.first, chunk.count),
                  out.Cols(model_.vectors_width(), model_.numbers));
  }

  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override {
    if (!gathers_) return;
    const Slice vector = output_.Sub(field * model_.dim, VectorsOf(chunk, field).cols);
    Unpool(chunk, field, model_.fields[field], chunk.Gradient(vector), 0, sums);
  }

 private:
  const bool gathers_;
};

// The sum of the weights that follow the vectors.
class FirstOrder final : public Layer {
 public:
  using Layer::Layer;

  void Forward(const Chunk& chunk) override {
    const Matrix out = chunk.Value(output_);
    kernels::Zero(out);
    for (size_t field = 0; field < model_.fields.size(); ++field) {
      const auto [table, reduction] = model_.fields[field];
      const ConstMatrix rows = chunk.weights[table].view().Cols(model_.table_dims[table], out.cols);
      reduction == Reduction::kMax ? AddLargest(rows, chunk.BagsOf(field), out)
                                   : kernels::AddPooled(rows, chunk.BagsOf(field), out);
    }
  }

  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override {
    const FieldSpec spec = model_.fields[field];
    Unpool(chunk, field, spec, chunk.Gradient(output_), model_.table_dims[spec.table], sums);
  }
};

// Half of the square of the sum of all ids' vectors, less the sum of their squares. The ids of a
// summed list count singly.
class IdPairs final : public Layer {
 public:
  using Layer::Layer;

  void Resize(size_t examples) override {
    sums_.Resize(examples, model_.dim);
    squares_.Resize(examples, model_.dim);
  }

  void Forward(const Chunk& chunk) override {
    const Matrix sums = sums_.view().Rows(chunk.first, chunk.count);
    const Matrix squares = squares_.view().Rows(chunk.first, chunk.count);
    kernels::Zero(sums);
    kernels::Zero(squares);
    for (size_t field = 0; field < model_.fields.size(); ++field) {
      const Matrix vectors = chunk.Value(Field(field));
      kernels::Add(vectors, sums);
      IsSummed(field) ? AddSquares(VectorsOf(chunk, field), chunk.BagsOf(field), squares)
                      : kernels::AddTimes(vectors, vectors, squares);
    }
    const Matrix out = chunk.Value(output_);
    kernels::Zero(out);
    for (size_t i = 0; i < out.rows; ++i) {
      for (size_t c = 0; c < sums.cols; ++c)
        out[i][out.cols == 1 ? 0 : c] += (sums[i][c] * sums[i][c] - squares[i][c]) / 2;
    }
  }

  void Backward(const Chunk& chunk) override {
    // The squares are done with. Their place takes the gradient, negated and at full width.
    const Matrix gradient = chunk.Gradient(output_);
    const Matrix sums = sums_.view().Rows(chunk.first, chunk.count);
    const Matrix negated = squares_.view().Rows(chunk.first, chunk.count);
    for (size_t i = 0; i < sums.rows; ++i) {
      for (size_t c = 0; c < sums.cols; ++c) {
        negated[i][c] = -gradient[i][gradient.cols == 1 ? 0 : c];
        sums[i][c] *= -negated[i][c];
      }
    }
    for (size_t field = 0; field < model_.fields.size(); ++field) {
      const Matrix out = chunk.Gradient(Field(field));
      kernels::Add(sums, out);
      if (!IsSummed(field)) kernels::AddTimes(negated, chunk.Value(Field(field)), out);
    }
  }

  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override {
    if (IsSummed(field))
      ScatterSquares(chunk.Gradient(output_), VectorsOf(chunk, field), chunk.BagsOf(field), sums);
  }

 private:
  Slice Field(size_t field) const { return spec_.inputs[0].Sub(field * model_.dim, model_.dim); }
  bool IsSummed(size_t field) const { return model_.fields[field].reduction == Reduction::kSum; }

  MatrixBuffer sums_;
  MatrixBuffer squares_;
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

// PairSum where the vectors are not gathered. It reads and writes the tables' distinct rows,
// which saves copying a vector and its gradient for every id.
class PairSumInPlace final : public Layer {
 public:
  using Layer::Layer;

  void Resize(size_t examples) override { sums_.Resize(examples, model_.dim); }

  void Forward(const Chunk& chunk) override {
    thread_local MatrixBuffer pairs;
    pairs.Resize(chunk.count, model_.dim);
    const Matrix sums = sums_.view().Rows(chunk.first, chunk.count);
    kernels::Zero(sums);
    kernels::Zero(pairs.view());
    kernels::AddPairs(IdsFrom(chunk, 0), sums, pairs.view());
    kernels::RowSums(pairs.view(), chunk.Value(output_));
  }

  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override {
    kernels::ScatterPairs(VectorsOf(chunk, field), chunk.BagsOf(field).positions,
                          sums_.view().Rows(chunk.first, chunk.count), chunk.Gradient(output_),
                          sums);
  }

 private:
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
      kernels::Copy(chunk.Value(input), chunk.Value(output_.Sub(at, input.width)));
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

std::span<const kernels::IdField> Layer::IdsFrom(const Chunk& chunk, size_t first) const {
  thread_local std::vector<kernels::IdField> fields;
  fields.clear();
  for (size_t field = first; field < model_.fields.size(); ++field)
    fields.push_back(IdsOf(chunk, field));
  return fields;
}

std::unique_ptr<Layer> MakeLayer(const Architecture& model, size_t index, bool gathers) {
  switch (model.layers[index].type) {
    case LayerType::kInput:
      return std::make_unique<Input>(model, index, gathers);
    case LayerType::kFirstOrder:
      return std::make_unique<FirstOrder>(model, index);
    case LayerType::kPairSum:
      if (!gathers) return std::make_unique<PairSumInPlace>(model, index);
      return std::make_unique<PairSum>(model, index);
    case LayerType::kIdPairs:
      return std::make_unique<IdPairs>(model, index);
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
