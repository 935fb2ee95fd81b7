// What the matrix kernels multiply. They move words of 32 bits, and a word is one float or, where
// the CPU has an instruction for that, two bf16 terms of a sum. Included once for each target.
#if defined(ROWMILL_KERNELS_GEMM_TERMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWMILL_KERNELS_GEMM_TERMS_INL_H
#undef ROWMILL_KERNELS_GEMM_TERMS_INL_H
#else
#define ROWMILL_KERNELS_GEMM_TERMS_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/matrix.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {

inline constexpr size_t kLanes = kFullLanes;
// The columns in a panel of a PackedMatrix.
inline constexpr size_t kPanel = 2 * kLanes;

// The words of a PackedMatrix.
struct Panels {
  const float* words;
  size_t depth;

  // The panel that starts at column `col`.
  const float* At(size_t col) const { return words + col * depth; }
};

struct Singles {
  static HWY_INLINE hn::Vec<Full> MulAdd(hn::Vec<Full> a, hn::Vec<Full> b, hn::Vec<Full> sum) {
    return hn::MulAdd(a, b, sum);
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// The instruction is two fused multiply-adds, the high half first. With the earlier term there, it
// gives the very bits that Singles gives on rounded floats.
struct Pairs {
  static HWY_INLINE hn::Vec<Full> MulAdd(hn::Vec<Full> a, hn::Vec<Full> b, hn::Vec<Full> sum) {
    // No target of Highway 1.0 allows the intrinsic.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "vm"(b.raw));
    return sum;
  }
};
inline bool HasPairs() { return __builtin_cpu_supports("avx512bf16"); }
#else
using Pairs = Singles;
inline bool HasPairs() { return false; }
#endif

// The nearest bf16, ties to even, in the high half.
HWY_INLINE uint32_t RoundedBits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
}

HWY_INLINE float PairOf(float first, float second) {
  return std::bit_cast<float>(RoundedBits(first) | RoundedBits(second) >> 16);
}

// Each of these returns a matrix in `buffer`. The compiler vectorises their loops.

HWY_INLINE Matrix Room(size_t rows, size_t cols, MatrixBuffer& buffer) {
  buffer.Resize(rows, RoundUp(cols, kLanes));
  return buffer.view().Cols(0, cols);
}

inline ConstMatrix Rounded(ConstMatrix a, MatrixBuffer& buffer) {
  const Matrix out = Room(a.rows, a.cols, buffer);
  for (size_t row = 0; row < a.rows; ++row) {
    for (size_t c = 0; c < a.cols; ++c) out[row][c] = std::bit_cast<float>(RoundedBits(a[row][c]));
  }
  return out;
}

// A last column without a partner gets a zero.
inline ConstMatrix PairColumns(ConstMatrix a, MatrixBuffer& buffer) {
  const Matrix out = Room(a.rows, DivideUp(a.cols, 2), buffer);
  for (size_t row = 0; row < a.rows; ++row) {
    const float* HWY_RESTRICT from = a[row];
    float* HWY_RESTRICT to = out[row];
    for (size_t c = 0; c < a.cols / 2; ++c) to[c] = PairOf(from[2 * c], from[2 * c + 1]);
    if (a.cols % 2 != 0) to[a.cols / 2] = PairOf(from[a.cols - 1], 0);
  }
  return out;
}

inline ConstMatrix PairRows(ConstMatrix a, MatrixBuffer& buffer) {
  constexpr size_t kAhead = 16;
  const Matrix out = Room(DivideUp(a.rows, 2), a.cols, buffer);
  for (size_t row = 0; row < a.rows; row += 2) {
    float* HWY_RESTRICT to = out[row / 2];
    if (row + 1 == a.rows) {
      for (size_t c = 0; c < a.cols; ++c) to[c] = PairOf(a[row][c], 0);
      break;
    }
    // The gaps in a strip of columns defeat the CPU's own prefetching.
    for (size_t r = row + kAhead; r < std::min(row + kAhead + 2, a.rows); ++r)
      Prefetch(a[r], a.cols * sizeof(float));
    for (size_t c = 0; c < a.cols; ++c) to[c] = PairOf(a[row][c], a[row + 1][c]);
  }
  return out;
}

// Back to a word for each term.
inline Panels Unpaired(Panels b, size_t cols, MatrixBuffer& buffer) {
  const ConstMatrix pairs{b.words, DivideUp(cols, kPanel) * b.depth, kPanel};
  const Matrix out = Room(2 * pairs.rows, kPanel, buffer);
  for (size_t row = 0; row < pairs.rows; ++row) {
    for (size_t c = 0; c < kPanel; ++c) {
      const auto word = std::bit_cast<uint32_t>(pairs[row][c]);
      out[2 * row][c] = std::bit_cast<float>(word & 0xffff0000);
      out[2 * row + 1][c] = std::bit_cast<float>(word << 16);
    }
  }
  return {out.data, 2 * b.depth};
}

}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
