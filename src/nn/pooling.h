// What lists need beyond sums of rows. These are plain loops in which each column is on its own, so
// that they give the same bits however the compiler vectorises them.
#pragma once

#include <cstddef>

#include "kernels/matrix.h"
#include "kernels/sparse/rows.h"

namespace rowmill::nn {

// out[i] += the largest of the rows in bag i, times their factors, column by column. An empty bag
// adds nothing. The bags have offsets.
void AddLargest(ConstMatrix rows, kernels::Bags bags, Matrix out);
// Adds each of gradients[i] to the row that was largest, the first among equals.
void ScatterToLargest(ConstMatrix gradients, ConstMatrix rows, kernels::Bags bags, Matrix sums);

// out[i] += the squares of the rows in bag i, times their factors. The bags have offsets.
void AddSquares(ConstMatrix rows, kernels::Bags bags, Matrix out);
// Adds the gradient of minus half of that. If `gradients` has one column, it serves for all.
void ScatterSquares(ConstMatrix gradients, ConstMatrix rows, kernels::Bags bags, Matrix sums);

// Sets out[0, rows.cols) to the sum of the rows, each times its share.
void WeighRows(ConstMatrix rows, const float* shares, float* out);
// Where the shares are a softmax: adds to the gradients of the rows and of their logits.
void WeighRowsBackward(ConstMatrix rows, const float* shares, const float* out,
                       const float* gradient, Matrix row_gradients, float* logit_gradients);

}  // namespace rowmill::nn
