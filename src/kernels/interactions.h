#pragma once

#include <cstddef>

#include "kernels/matrix.h"

// Dot products between the vectors of one example. Each row of `vectors` is a run of vectors of
// `dim` floats. Backward passes add to `vector_gradients`.
namespace rowmill::kernels {

// A factorisation machine's term: out[i][0] = the sum of the dot products of all pairs. Also sets
// sums[i], of `dim` floats, to the sum of the vectors, for the backward pass.
void PairSum(ConstMatrix vectors, size_t dim, Matrix sums, Matrix out);
void PairSumBackward(ConstMatrix vectors, ConstMatrix sums, ConstMatrix gradient,
                     Matrix vector_gradients);

// DLRM's term: every pair's dot product, in the order (1, 0), (2, 0), (2, 1), ...
void PairDots(ConstMatrix vectors, size_t dim, Matrix out);
void PairDotsBackward(ConstMatrix vectors, size_t dim, ConstMatrix gradient,
                      Matrix vector_gradients);

}  // namespace rowmill::kernels
