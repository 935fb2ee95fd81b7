// A linear layer on the vectors of ids. About half the ids of a few hundred clicks are repeats, and
// each distinct one is multiplied once. As in gemm.h, the bits do not depend on the vector width.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/matrix.h"

namespace rowmill::kernels {

// The widths of the vectors and of the layer must be multiples of this.
inline constexpr size_t kIdUnit = 16;

// Example i has the vector vectors[positions[i]].
struct IdField {
  ConstMatrix vectors;
  const uint32_t* positions = nullptr;
};

// `weights` has a block of `dim` rows for each field. Each block takes as many floats when packed.
void PackIdWeights(ConstMatrix weights, size_t dim, float* packed);

// Adds each field's vector times its weights to `out`, field by field, and then clamps that at zero
// if `relu`.
void AddIdProducts(std::span<const IdField> fields, const float* packed, bool relu, Matrix out);

// The gradients of each lane's distinct vectors. There is room for one for each example. A lane
// that starts at example i, and is not empty, has counts[i] of them, from row i on.
struct IdGradients {
  uint32_t* counts = nullptr;
  uint32_t* positions = nullptr;
  Matrix values;
};

// Takes `deltas` back through one field, whose block is `weights`. An id's deltas are summed within
// a lane, and the gradient of the weights in the lane tree.
void IdProductsBackward(IdField field, ConstMatrix weights, ConstMatrix deltas,
                        std::span<const uint32_t> lane_starts, IdGradients vector_gradients,
                        Matrix weight_gradient);

}  // namespace rowmill::kernels
