// The layers that pool the fields' rows, and so start a model.

#include "kernels/elementwise.h"
#include "kernels/sparse/rows.h"
#include "nn/counts.h"
#include "nn/layer_kinds.h"
#include "nn/pooling.h"

namespace rowmill::nn {
namespace {

// Takes `gradient` back through a field's pooling, to the columns of its table from `first` on.
void Unpool(const Chunk& chunk, size_t field, FieldSpec spec, ConstMatrix gradient, size_t first,
            Matrix sums) {
  const ConstMatrix rows = chunk.weights[spec.table].view().Cols(first, gradient.cols);
  const Matrix to = sums.Cols(first, gradient.cols);
  spec.reduction == FieldSpec::Reduction::kMax
      ? ScatterToLargest(gradient, rows, chunk.BagsOf(field), to)
      : kernels::Scatter(gradient, chunk.BagsOf(field), to);
}

// Each field's vector, then the numbers.
class Input final : public Layer {
 public:
  explicit Input(const LayerSetup& setup) : Layer(setup), gathers_(setup.gathers) {}

  void Forward(const Chunk& chunk) override {
    const Matrix out = chunk.Value(output_);
    const size_t dim = model_.dim;
    for (size_t field = 0; field < model_.fields.size() && gathers_; ++field) {
      const ConstMatrix rows = VectorsOf(chunk, field);
      const Matrix vectors = out.Cols(field * dim, rows.cols);
      const bool is_max = model_.fields[field].reduction == FieldSpec::Reduction::kMax;
      if (is_max || rows.cols < dim) kernels::Zero(out.Cols(field * dim, dim));
      is_max ? AddLargest(rows, chunk.BagsOf(field), vectors)
             : kernels::Pool(rows, chunk.BagsOf(field), vectors);
    }
    GatherNumbers(chunk.batch, chunk.count_features, chunk.first,
                  out.Cols(model_.vectors_width(), model_.numbers_width()));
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
      reduction == FieldSpec::Reduction::kMax ? AddLargest(rows, chunk.BagsOf(field), out)
                                              : kernels::AddPooled(rows, chunk.BagsOf(field), out);
    }
  }

  void AddToTable(const Chunk& chunk, size_t field, Matrix sums) const override {
    const FieldSpec spec = model_.fields[field];
    Unpool(chunk, field, spec, chunk.Gradient(output_), model_.table_dims[spec.table], sums);
  }
};

}  // namespace

const LayerKind kInputLayer{
    .name = "input",
    .fits =
        [](const Architecture& model, const LayerSpec& layer) {
          return layer.width == model.vectors_width() + model.numbers_width();
        },
    .make = MakeLayer<Input>,
    .lower =
        [](const Architecture& model, const LayerSpec& /*layer*/,
           const std::vector<ValueId>& /*inputs*/, Program& program) {
          return program.Concat({program.Input("vectors", model.vectors_width()),
                                 program.Input("numbers", model.numbers_width())});
        },
    .feeds_tables = true};

const LayerKind kFirstOrderLayer{
    .name = "first_order",
    .fits =
        [](const Architecture& model, const LayerSpec& layer) {
          return layer.width != 0 && model.first_order_width() == 0;
        },
    .make = MakeLayer<FirstOrder>,
    .lower = [](const Architecture& /*model*/, const LayerSpec& layer,
                const std::vector<ValueId>& /*inputs*/,
                Program& program) { return program.Input("first_order", layer.width); },
    .feeds_tables = true};

}  // namespace rowmill::nn
