#include "nn/pooling.h"

#include <algorithm>
#include "nn/dense_math.h"

namespace rowmill::nn {
namespace {

float FactorOf(kernels::Bags bags, size_t item) {
  return bags.factors == nullptr ? 1 : bags.factors[item];
}

// Calls visit(example, column, item) for the largest item of each bag that has any.
template <class Visit>
void ForEachLargest(ConstMatrix rows, kernels::Bags bags, size_t examples, const Visit& visit) {
  for (size_t i = 0; i < examples; ++i) {
    for (size_t column = 0; column < rows.cols && bags.offsets[i] != bags.offsets[i + 1];
         ++column) {
      const auto value = [&](size_t j) {
        return FactorOf(bags, j) * rows[bags.positions[j]][column];
      };
      size_t best = bags.offsets[i];
      for (size_t j = best + 1; j < bags.offsets[i + 1]; ++j)
        best = value(j) > value(best) ? j : best;
      visit(i, column, best);
    }
  }
}

}  // namespace

void AddLargest(ConstMatrix rows, kernels::Bags bags, Matrix out) {
  ForEachLargest(rows, bags, out.rows, [&](size_t i, size_t column, size_t item) {
    out[i][column] += FactorOf(bags, item) * rows[bags.positions[item]][column];
  });
}

void ScatterToLargest(ConstMatrix gradients, ConstMatrix rows, kernels::Bags bags, Matrix sums) {
  ForEachLargest(rows, bags, gradients.rows, [&](size_t i, size_t column, size_t item) {
    sums[bags.positions[item]][column] += FactorOf(bags, item) * gradients[i][column];
  });
}

void AddSquares(ConstMatrix rows, kernels::Bags bags, Matrix out) {
  for (size_t i = 0; i < out.rows; ++i) {
    for (size_t j = bags.offsets[i]; j < bags.offsets[i + 1]; ++j) {
      const float square = FactorOf(bags, j) * FactorOf(bags, j);
      const float* row = rows[bags.positions[j]];
      for (size_t c = 0; c < rows.cols; ++c) out[i][c] += square * row[c] * row[c];
    }
  }
}

void ScatterSquares(ConstMatrix gradients, ConstMatrix rows, kernels::Bags bags, Matrix sums) {
  for (size_t i = 0; i < gradients.rows; ++i) {
    const float* gradient = gradients[i];
    for (size_t j = bags.offsets[i]; j < bags.offsets[i + 1]; ++j) {
      const float square = FactorOf(bags, j) * FactorOf(bags, j);
      const float* row = rows[bags.positions[j]];
      float* sum = sums[bags.positions[j]];
      if (gradients.cols == 1) {
        const float factor = square * gradient[0];
        for (size_t c = 0; c < rows.cols; ++c) sum[c] -= factor * row[c];
      } else {
        for (size_t c = 0; c < rows.cols; ++c) sum[c] -= square * gradient[c] * row[c];
      }
    }
  }
}

void WeighRows(ConstMatrix rows, const float* shares, float* out) {
  std::fill_n(out, rows.cols, 0);
  for (size_t row = 0; row < rows.rows; ++row) {
    for (size_t c = 0; c < rows.cols; ++c) out[c] += shares[row] * rows[row][c];
  }
}

void WeighRowsBackward(ConstMatrix rows, const float* shares, const float* out,
                       const float* gradient, Matrix row_gradients, float* logit_gradients) {
  const float usual = Dot(gradient, out, rows.cols);
  for (size_t row = 0; row < rows.rows; ++row) {
    AddScaled(shares[row], gradient, rows.cols, row_gradients[row]);
    logit_gradients[row] += shares[row] * (Dot(gradient, rows[row], rows.cols) - usual);
  }
}

}  // namespace rowmill::nn
