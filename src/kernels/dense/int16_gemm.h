// Matrix products in 16-bit integers, of which x86 multiplies twice as many at once as of floats.
//
// A sum is cut into blocks of kInt16Block terms. Within a block, each row of the left side and each
// column of the right is scaled so that its largest entry is kLargestInt16, and rounded. The
// block's sum then fits 32 bits and is exact, so its bits depend on no order and no vector width.
// An entry that is not finite spoils every output that it takes part in.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/memory.h"
#include "kernels/matrix.h"

namespace rowmill::kernels {

inline constexpr size_t kInt16Block = 128;
inline constexpr int32_t kLargestInt16 = 4095;
static_assert(int64_t{kLargestInt16} * kLargestInt16 * kInt16Block <= INT32_MAX);

// The right-hand side of a product. Pack once, multiply many times.
struct Int16Matrix {
  void Pack(ConstMatrix source);
  void PackTransposed(ConstMatrix source);

  // For the kernels.
  Buffer<uint32_t> pairs;  // Two terms in each word.
  Buffer<float> units;     // What a 1 stands for, in each block and column.
};

// out = a b + bias, clamped at zero if `relu`. `a` has at least one column.
void Affine(ConstMatrix a, const Int16Matrix& b, const float* bias, bool relu, Matrix out);

// out += a b
void AddProduct(ConstMatrix a, const Int16Matrix& b, Matrix out);

// out += transpose(a) b
void AddTransposedInt16Product(ConstMatrix a, ConstMatrix b, Matrix out);

}  // namespace rowmill::kernels
