// Included once for each target.
#if defined(ROWMILL_KERNELS_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWMILL_KERNELS_TRANSPOSE_INL_H
#undef ROWMILL_KERNELS_TRANSPOSE_INL_H
#else
#define ROWMILL_KERNELS_TRANSPOSE_INL_H
#endif

#include <algorithm>
#include <cstring>

#include "kernels/matrix.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {

// The compiler's own vectors have eight lanes on every target, and Highway's do not.
HWY_INLINE void TransposeEight(const float* from, size_t from_stride, float* to, size_t to_stride) {
  using Eight = float __attribute__((vector_size(32)));
  Eight rows[8];
  Eight twos[8];
  Eight fours[8];
  HWY_UNROLL(8)
  for (size_t i = 0; i < 8; ++i) std::memcpy(&rows[i], from + i * from_stride, sizeof(Eight));
  HWY_UNROLL(4)
  for (size_t i = 0; i < 8; i += 2) {
    twos[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    twos[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  HWY_UNROLL(4)
  for (size_t i = 0; i < 8; i += 2) {
    const size_t at = i / 4 * 4 + i / 2 % 2;
    fours[i] = __builtin_shufflevector(twos[at], twos[at + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    fours[i + 1] = __builtin_shufflevector(twos[at], twos[at + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  HWY_UNROLL(4)
  for (size_t i = 0; i < 4; ++i) {
    const Eight low = __builtin_shufflevector(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    const Eight high = __builtin_shufflevector(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    std::memcpy(to + i * to_stride, &low, sizeof(Eight));
    std::memcpy(to + (i + 4) * to_stride, &high, sizeof(Eight));
  }
}

inline void Transpose(ConstMatrix a, Matrix out) {
  const size_t whole = a.cols / 8 * 8;
  for (size_t first = 0; first < a.rows; first += 8) {
    const size_t end = std::min(first + 8, a.rows);
    for (size_t row = first + 16; row < std::min(first + 24, a.rows); ++row)
      Prefetch(a[row], a.cols * sizeof(float));
    size_t col = 0;
    for (; col < whole && end == first + 8; col += 8)
      TransposeEight(a[first] + col, a.stride, out[col] + first, out.stride);
    for (; col < a.cols; ++col) {
      for (size_t row = first; row < end; ++row) out[col][row] = a[row][col];
    }
  }
}

}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
