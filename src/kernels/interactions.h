// Dot products between the vectors of one example. Each row of `vectors` is a run of vectors of
// `dim` floats. Backward passes add to `vector_gradients`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dense/id_products.h"
#include "kernels/matrix.h"

namespace rowmill::kernels {

// A factorisation machine's term: out[i][0] = the sum of the dot products of all pairs. Also sets
// sums[i], of `dim` floats, to the sum of the vectors, for the backward pass.
void PairSum(ConstMatrix vectors, size_t dim, Matrix sums, Matrix out);
void PairSumBackward(ConstMatrix vectors, ConstMatrix sums, ConstMatrix gradient,
                     Matrix vector_gradients);

// The same term, with the same bits, from vectors that stay in their tables. For each field in
// turn, AddPairs adds example i's vector to sums[i], and its product with what was there to
// pairs[i]. RowSums of `pairs` then gives the term.
void AddPairs(std::span<const IdField> fields, Matrix sums, Matrix pairs);
void RowSums(ConstMatrix terms, Matrix out);
// Adds the gradient of each example's vector to row_gradients[positions[i]], in order.
void ScatterPairs(ConstMatrix rows, const uint32_t* positions, ConstMatrix sums,
                  ConstMatrix gradient, Matrix row_gradients);

// DLRM's term: every pair's dot product, in the order (1, 0), (2, 0), (2, 1), ...
void PairDots(ConstMatrix vectors, size_t dim, Matrix out);
void PairDotsBackward(ConstMatrix vectors, size_t dim, ConstMatrix gradient,
                      Matrix vector_gradients);

}  // namespace rowmill::kernels
