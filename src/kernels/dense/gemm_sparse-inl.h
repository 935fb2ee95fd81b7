// Matrix products that skip the zeros of their left side, which after a ReLU are half of it or
// more. Leaving out a zero term changes no bit of a sum, so gemm.cc may choose this way by speed
// alone. Included once for each target.
#if defined(ROWMILL_KERNELS_GEMM_SPARSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWMILL_KERNELS_GEMM_SPARSE_INL_H
#undef ROWMILL_KERNELS_GEMM_SPARSE_INL_H
#else
#define ROWMILL_KERNELS_GEMM_SPARSE_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/dense/gemm_terms-inl.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {

// One row of so many panels stays in registers, and kBlock rows of them in the first-level cache.
inline constexpr size_t kMostPanels = kLanes > 8 ? 4 : 5;
inline constexpr size_t kWidePanel = kMostPanels * kPanel;

// A bit for each word of a matrix that is not zero.
class NonZeros {
 public:
  static constexpr size_t kBlock = 64;

  // Judges by a sample whether skipping would pay, for sums of `depth` terms into `cols` columns.
  static bool SeemFew(ConstMatrix a, size_t depth, size_t cols) {
    constexpr size_t kSampledRows = 8;
    if (depth < kBlock / 2 || cols < kWidePanel * 3 / 4 || a.rows == 0) return false;
    size_t zeros = 0;
    for (size_t i = 0; i < kSampledRows; ++i) {
      const float* row = a[i * a.rows / kSampledRows];
      zeros += static_cast<size_t>(std::count_if(row, row + a.cols, IsZero));
    }
    return zeros * 5 > kSampledRows * a.cols * 2;
  }

  void Find(ConstMatrix a) {
    const hn::RebindToUnsigned<Full> d;
    rows_ = a.rows;
    bits_.resize(DivideUp(a.cols, kBlock) * a.rows);
    for (size_t row = 0; row < a.rows; ++row) {
      for (size_t first = 0; first < a.cols; first += kBlock) {
        const size_t count = std::min(kBlock, a.cols - first);
        const float* values = a[row] + first;
        uint64_t zeros = count == kBlock ? 0 : ~uint64_t{0} << count;
        size_t i = 0;
        for (; i + kLanes <= count; i += kLanes) {
          const auto words = hn::BitCast(d, hn::LoadU(Full(), values + i));
          zeros |= MaskBits(d, hn::Eq(words, hn::Zero(d))) << i;
        }
        for (; i < count; ++i) zeros |= uint64_t{IsZero(values[i])} << i;
        bits_[first / kBlock * rows_ + row] = ~zeros;
      }
    }
  }

  // A word for each row, for the block of columns that starts at `first`.
  const uint64_t* Block(size_t first) const { return bits_.data() + first / kBlock * rows_; }

 private:
  // A pair whose first term is zero would pass for a denormal, and so compare equal to 0.
  static bool IsZero(float word) { return std::bit_cast<uint32_t>(word) == 0; }

  Buffer<uint64_t> bits_;
  size_t rows_ = 0;
};

// Calls visit(first column, columns) for about equal runs of whole panels, up to kWidePanel wide.
template <class Visit>
HWY_INLINE void ForEachWidePanel(size_t cols, const Visit& visit) {
  const size_t panels = DivideUp(cols, kPanel);
  const size_t runs = DivideUp(panels, kMostPanels);
  for (size_t run = 0; run < runs; ++run) {
    const size_t first = panels * run / runs * kPanel;
    visit(first, std::min(panels * (run + 1) / runs * kPanel, cols) - first);
  }
}

// Takes each row's sums further by the terms of one block that `wanted` selects. `b` is the block's
// first row in the first panel.
template <class Terms, size_t kPanels>
void AddBlock(ConstMatrix a, const uint64_t* non_zeros, uint64_t wanted,
              const float* HWY_RESTRICT b, size_t panel_stride, bool from_zero,
              float* HWY_RESTRICT out) {
  const Full d;
  for (size_t row = 0; row < a.rows; ++row, out += kWidePanel) {
    hn::Vec<Full> sums[2 * kPanels];
    HWY_UNROLL(10)
    for (size_t i = 0; i < 2 * kPanels; ++i)
      sums[i] = from_zero ? hn::Zero(d) : hn::Load(d, out + i * kLanes);
    const float* factors = a[row];
    if (row + 2 < a.rows) Prefetch(a[row + 2], NonZeros::kBlock * sizeof(float));
    for (uint64_t bits = non_zeros[row] & wanted; bits != 0; bits &= bits - 1) {
      const auto k = static_cast<size_t>(std::countr_zero(bits));
      const auto factor = hn::Set(d, factors[k]);
      const float* terms = b + k * kPanel;
      HWY_UNROLL(10)
      for (size_t i = 0; i < 2 * kPanels; ++i) {
        sums[i] = Terms::MulAdd(factor, hn::Load(d, terms + i / 2 * panel_stride + i % 2 * kLanes),
                                sums[i]);
      }
    }
    HWY_UNROLL(10)
    for (size_t i = 0; i < 2 * kPanels; ++i) hn::Store(sums[i], d, out + i * kLanes);
  }
}

// out[r][c] = sum over k in [begin, end) of a[r][k] * b[k][col + c], for `cols` columns. The rows
// of `out` are kWidePanel apart.
template <class Terms>
void MultiplySkippingZeros(ConstMatrix a, const NonZeros& non_zeros, Panels b, size_t col,
                           size_t cols, size_t begin, size_t end, float* out) {
  constexpr size_t kBlock = NonZeros::kBlock;
  constexpr std::array kByPanels = {AddBlock<Terms, 1>, AddBlock<Terms, 2>, AddBlock<Terms, 3>,
                                    AddBlock<Terms, 4>, AddBlock<Terms, kMostPanels>};
  if (begin == end) std::fill_n(out, a.rows * kWidePanel, 0.0F);
  for (size_t from = begin; from < end;) {
    const size_t first = from / kBlock * kBlock;
    const size_t to = std::min(first + kBlock, end);
    const uint64_t wanted = ~uint64_t{0} >> (kBlock - (to - from)) << (from - first);
    kByPanels[DivideUp(cols, kPanel) - 1](a.Cols(first, to - first), non_zeros.Block(first), wanted,
                                          b.At(col) + first * kPanel, b.depth * kPanel,
                                          from == begin, out);
    from = to;
  }
}

}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
