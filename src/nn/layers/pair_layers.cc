// The layers that multiply pairs of vectors, as factorisation machines and DLRM do.

#include "kernels/elementwise.h"
#include "kernels/interactions.h"
#include "nn/layer_kinds.h"
#include "nn/pooling.h"

namespace rowmill::nn {
namespace {

// Half of the square of the sum of all ids' vectors, less the sum of their squares. The ids of a
// summed list count singly.
class IdPairs final : public Layer {
 public:
  using Layer::Layer;

  size_t kept_width() const override { return 2 * model_.dim; }

  void Forward(const Chunk& chunk) override {
    const Matrix sums = Sums(chunk);
    const Matrix squares = Squares(chunk);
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
    // The squares are no longer needed, so their buffer is reused for the negated gradient, with a
    // column for each of the vectors'.
    const Matrix gradient = chunk.Gradient(output_);
    const Matrix sums = Sums(chunk);
    const Matrix negated = Squares(chunk);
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
  bool IsSummed(size_t field) const {
    return model_.fields[field].reduction == FieldSpec::Reduction::kSum;
  }
  Matrix Sums(const Chunk& chunk) const { return chunk.Kept(output_.layer).Cols(0, model_.dim); }
  Matrix Squares(const Chunk& chunk) const {
    return chunk.Kept(output_.layer).Cols(model_.dim, model_.dim);
  }
};

class PairSum final : public Layer {
 public:
  using Layer::Layer;

  size_t kept_width() const override { return model_.dim; }

  void Forward(const Chunk& chunk) override {
    kernels::PairSum(chunk.Value(spec_.inputs[0]), model_.dim, chunk.Kept(output_.layer),
                     chunk.Value(output_));
  }

  void Backward(const Chunk& chunk) override {
    kernels::PairSumBackward(chunk.Value(spec_.inputs[0]), chunk.Kept(output_.layer),
                             chunk.Gradient(output_), chunk.Gradient(spec_.inputs[0]));
  }
};

// PairSum where the vectors are not gathered. It reads and writes the tables' distinct rows,
// which saves copying a vector and its gradient for every id.
class PairSumInPlace final : public Layer {
 public:
  using Layer::Layer;

  size_t kept_width() const override { return model_.dim; }

  void Forward(const Chunk& chunk) override {
    thread_local MatrixBuffer pairs;
    pairs.Resize(chunk.count, model_.dim);
    const Matrix sums = chunk.Kept(output_.layer);
    kernels::Zero(sums);
    kernels::Zero(pairs.view());
    kernels::AddPairs(IdsFrom(chunk, 0), sums, pairs.view());
    kernels::RowSums(pairs.view(), chunk.Value(output_));
  }

  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override {
    kernels::ScatterPairs(VectorsOf(chunk, field), chunk.BagsOf(field).positions,
                          chunk.Kept(output_.layer), chunk.Gradient(output_), sums);
  }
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

bool ReadsWholeVectors(const Architecture& model, const LayerSpec& layer) {
  return layer.inputs.size() == 1 && model.dim != 0 && layer.inputs[0].width % model.dim == 0;
}

// The sum of all pairs' products, column by column, from the sum of the vectors' squares.
ValueId LowerPairs(ValueId vectors, ValueId squares, size_t width, Program& program) {
  const ValueId sum = program.Fold(vectors, program.WidthOf(squares));
  const ValueId twice = program.Subtract(program.Multiply(sum, sum), squares);
  return program.Rescale(width == 1 ? program.Fold(twice, 1) : twice, 0.5);
}

}  // namespace

const LayerKind kPairSumLayer{
    .name = "pair_sum",
    .fits =
        [](const Architecture& model, const LayerSpec& layer) {
          return ReadsWholeVectors(model, layer) && layer.width == 1;
        },
    .make =
        [](const LayerSetup& setup) {
          return setup.gathers ? MakeLayer<PairSum>(setup) : MakeLayer<PairSumInPlace>(setup);
        },
    .lower =
        [](const Architecture& model, const LayerSpec& /*layer*/,
           const std::vector<ValueId>& inputs, Program& program) {
          const ValueId squares = program.Fold(program.Multiply(inputs[0], inputs[0]), model.dim);
          return LowerPairs(inputs[0], squares, 1, program);
        },
    .feeds_tables = true};

const LayerKind kIdPairsLayer{
    .name = "id_pairs",
    .fits =
        [](const Architecture& model, const LayerSpec& layer) {
          return ReadsWholeVectors(model, layer) && layer.inputs[0].layer == 0 &&
                 layer.inputs[0].first == 0 && layer.inputs[0].width == model.vectors_width() &&
                 (layer.width == 1 || layer.width == model.dim) &&
                 std::ranges::count(model.layers, layer.kind, &LayerSpec::kind) == 0;
        },
    .make = MakeLayer<IdPairs>,
    .lower =
        [](const Architecture& model, const LayerSpec& layer, const std::vector<ValueId>& inputs,
           Program& program) {
          return LowerPairs(inputs[0], program.Input("squares", model.dim), layer.width, program);
        },
    .feeds_tables = true};

const LayerKind kPairDotsLayer{
    .name = "pair_dots",
    .fits =
        [](const Architecture& model, const LayerSpec& layer) {
          if (!ReadsWholeVectors(model, layer)) return false;
          const size_t vectors = layer.inputs[0].width / model.dim;
          return layer.width == vectors * (vectors - 1) / 2;
        },
    .make = MakeLayer<PairDots>,
    .lower = [](const Architecture& model, const LayerSpec& /*layer*/,
                const std::vector<ValueId>& inputs,
                Program& program) { return program.PairDots(inputs[0], model.dim); }};

}  // namespace rowmill::nn
