#include "nn/pooled_inputs.h"

#include <algorithm>

#include "kernels/elementwise.h"
#include "nn/counts.h"
#include "nn/layer_kinds.h"
#include "nn/pooling.h"

namespace rowmill::nn {

PooledInputs PoolInputs(const Architecture& model, const data::Batch& batch,
                        std::span<const MatrixBuffer> weights, ThreadPool& pool) {
  PooledInputs inputs;
  const auto make = [&](const char* name, size_t width) {
    MatrixBuffer& input = inputs[name];
    input.Resize(batch.examples, width);
    kernels::Zero(input.view());
    return input.view();
  };
  const bool has_squares = std::ranges::count(model.layers, &kIdPairsLayer, &LayerSpec::kind) != 0;
  const Matrix vectors = make("vectors", model.vectors_width());
  const Matrix first_order = make("first_order", model.first_order_width());
  const Matrix squares = make("squares", has_squares ? model.dim : 0);
  for (size_t field = 0; field < model.fields.size(); ++field) {
    const auto [table, reduction] = model.fields[field];
    const kernels::Bags bags = batch.fields[field].bags();
    const size_t dim = model.table_dims[table];
    const ConstMatrix rows = weights[table].view();
    const Matrix own = vectors.Cols(field * model.dim, dim);
    const auto add = reduction == FieldSpec::Reduction::kMax ? AddLargest : kernels::AddPooled;
    add(rows.Cols(0, dim), bags, own);
    add(rows.Cols(dim, first_order.cols), bags, first_order);
    if (!has_squares) continue;
    reduction == FieldSpec::Reduction::kSum
        ? AddSquares(rows.Cols(0, dim), bags, squares.Cols(0, dim))
        : kernels::AddTimes(own, own, squares.Cols(0, dim));
  }
  MatrixBuffer features;
  if (model.has_counts())
    FindCountFeatures(model, weights[model.counts_table()].view(), pool, features);
  GatherNumbers(batch, features.view(), 0, make("numbers", model.numbers_width()));
  return inputs;
}

}  // namespace rowmill::nn
