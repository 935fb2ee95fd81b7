#include "model/linear.h"

#include <algorithm>

#include "base/math.h"
#include "kernels/elementwise.h"
#include "kernels/rows.h"

namespace rowmill {

Linear::Linear(const Architecture& model, size_t index, size_t table, kernels::Precision precision,
               bool gathers)
    : Layer(model, index),
      table_(table),
      precision_(kernels::PrecisionFor(precision, spec_.width)),
      input_(spec_.inputs[0]) {
  if (!gathers && ReadsVectors(model, input_)) {
    first_field_ = input_.first / model.dim;
    id_gradients_.resize(model.fields.size() - first_field_);
    input_ = input_.Sub(id_width(), input_.width - id_width());
  }
  input_learns_ = input_.layer != 0 || ReadsVectors(model, input_);
}

void Linear::PackForForward(ConstMatrix weights) {
  kernels::PackIdWeights(weights.Rows(0, id_width()), model_.dim, id_weights_);
  weights_.Resize(input_.width, spec_.width, precision_);
  weights_.Pack(weights.Rows(id_width(), input_.width));
  const float* bias = weights[id_width() + input_.width];
  bias_.assign(bias, bias + spec_.width);
}

void Linear::PackForBackward(ConstMatrix weights) {
  if (!input_learns_) return;
  transposed_.Resize(spec_.width, input_.width, precision_);
  transposed_.PackTransposed(weights.Rows(id_width(), input_.width));
}

void Linear::Forward(const Chunk& chunk) {
  const Matrix out = chunk.Value(output_);
  kernels::Affine(chunk.Value(input_), weights_, bias_.data(), spec_.relu && id_width() == 0, out);
  if (id_width() == 0) return;
  kernels::AddIdProducts(IdsFrom(chunk, first_field_), id_weights_.data(), spec_.relu, out);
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
  const Matrix rows = out.Rows(id_width() + first, inputs.cols);
  kernels::TransposedProduct(inputs, deltas_, whole_batch.batch.lane_starts, rows);
  return rows;
}

Matrix Linear::FieldGradient(size_t field, const Chunk& whole_batch, Matrix out) {
  if (!Reads(field)) return {};
  const size_t first = (field - first_field_) * model_.dim;
  kernels::IdProductsBackward(IdsOf(whole_batch, field),
                              whole_batch.weights[table_].view().Rows(first, model_.dim),
                              whole_batch.Gradient(output_), whole_batch.batch.lane_starts,
                              id_gradients_[field - first_field_], out.Rows(first, model_.dim));
  return out.Rows(first, model_.dim);
}

void Linear::AddToTable(const Chunk& chunk, size_t field, Matrix sums) const {
  if (!Reads(field) || chunk.count == 0) return;
  const kernels::IdGradients& ids = id_gradients_[field - first_field_];
  kernels::Scatter(ids.values.view().Rows(chunk.first, ids.counts[chunk.first]),
                   {&ids.positions[chunk.first]}, sums.Cols(0, model_.dim));
}

bool CanReadTables(const Architecture& model, const LayerSpec& linear,
                   kernels::Precision precision) {
  const Slice input = linear.inputs[0];
  // Where bf16 products are worth asking for, they take half the time as it is.
  return precision == kernels::Precision::kFp32 && model.dim % kernels::kIdUnit == 0 &&
         linear.width % kernels::kIdUnit == 0 && input.first % model.dim == 0 &&
         input.first + input.width >= model.vectors_width();
}

}  // namespace rowmill
