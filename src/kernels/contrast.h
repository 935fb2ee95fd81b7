// Losses that tell true pairs of vectors from false ones.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/matrix.h"
#include "kernels/sparse/rows.h"

namespace rowmill::kernels {

// Vector i is values[rows[i]], and its gradient is added to gradients[slots[i]].
struct PairSide {
  ConstMatrix values;
  Matrix gradients;
  const uint32_t* rows = nullptr;
  const uint32_t* slots = nullptr;
};

// The skip-gram loss. Anchor i is paired with the partners in bag i. A pair with the dot product x
// and the factor w costs |w| softplus(-x) if w is positive, and |w| softplus(x) if it is negative.
// Returns the sum, and adds its gradient times `scale`. Both sides may be the same matrices.
double Contrast(const PairSide& anchors, size_t count, const PairSide& partners, Bags pairs,
                float scale);

// Replaces each row by its softmax. Returns the sum over rows of -log(the row's first entry).
double SoftmaxOfFirst(Matrix logits);

}  // namespace rowmill::kernels
