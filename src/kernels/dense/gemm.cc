#include "kernels/dense/gemm.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/lanes.h"
#include "base/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dense/gemm.cc"
#include <hwy/foreach_target.h>

#include "kernels/dense/gemm_sparse-inl.h"
#include "kernels/dense/gemm_terms-inl.h"
#include "kernels/dense/lane_tree-inl.h"
#include "kernels/dense/transpose-inl.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

// A tile of the output, six rows of one panel, stays in twelve registers.
constexpr size_t kTile = kTileRows * kPanel;

using Words = PackedMatrix::Words;

size_t PanelCols() { return kPanel; }

// The words of a left side, or of the transpose of a right side.
ConstMatrix AcrossColumns(Words kind, ConstMatrix a) {
  thread_local MatrixBuffer buffer;
  return kind == Words::kFloats  ? a
         : kind == Words::kPairs ? PairColumns(a, buffer)
                                 : Rounded(a, buffer);
}

// The words of a right side, or of the transpose of a left side.
ConstMatrix AcrossRows(Words kind, ConstMatrix a) {
  thread_local MatrixBuffer buffer;
  return kind == Words::kFloats  ? a
         : kind == Words::kPairs ? PairRows(a, buffer)
                                 : Rounded(a, buffer);
}

// tile[r][c] = sum over k below `depth` of a(r, k) * b[k][c]
template <class Terms, class Element>
HWY_INLINE void MultiplyTile(const Element& a, const float* HWY_RESTRICT b, size_t depth,
                             float* HWY_RESTRICT tile) {
  const Full d;
  hn::Vec<Full> sums[kTileRows][2];
  HWY_UNROLL(6)
  for (auto& row : sums) row[0] = row[1] = hn::Zero(d);
  HWY_UNROLL(4)
  for (size_t k = 0; k < depth; ++k) {
    const auto left = hn::Load(d, b + k * kPanel);
    const auto right = hn::Load(d, b + k * kPanel + kLanes);
    HWY_UNROLL(6)
    for (size_t r = 0; r < kTileRows; ++r) {
      const auto factor = hn::Set(d, a(r, k));
      sums[r][0] = Terms::MulAdd(factor, left, sums[r][0]);
      sums[r][1] = Terms::MulAdd(factor, right, sums[r][1]);
    }
  }
  HWY_UNROLL(6)
  for (size_t r = 0; r < kTileRows; ++r) {
    hn::Store(sums[r][0], d, tile + r * kPanel);
    hn::Store(sums[r][1], d, tile + r * kPanel + kLanes);
  }
}

// out = finish(tag, a b, out's address, column). A panel of b stays in the first-level cache while
// the rows of a pass by.
template <class Terms, class Finish>
void Multiply(ConstMatrix a, Panels b, Matrix out, const Finish& finish) {
  const auto store = [&](const float* products, size_t stride, Matrix to,
                         size_t col) ROWMILL_INLINE {
    WithWidth(to.cols, [&](auto width) ROWMILL_INLINE {
      for (size_t r = 0; r < to.rows; ++r) {
        ForEachVector(width, [&](auto d, size_t i) ROWMILL_INLINE {
          hn::StoreU(finish(d, hn::LoadU(d, products + r * stride + i), to[r] + i, col + i), d,
                     to[r] + i);
        });
      }
    });
  };
  thread_local NonZeros non_zeros;
  if (NonZeros::SeemFew(a, a.cols, out.cols)) {
    non_zeros.Find(a);
    thread_local Buffer<float> products;
    products.resize(out.rows * kWidePanel);
    return ForEachWidePanel(out.cols, [&](size_t col, size_t cols) ROWMILL_INLINE {
      MultiplySkippingZeros<Terms>(a, non_zeros, b, col, cols, 0, a.cols, products.data());
      store(products.data(), kWidePanel, out.Cols(col, cols), col);
    });
  }

  alignas(kCacheLine) float tile[kTile];
  for (size_t col = 0; col < out.cols; col += kPanel) {
    const size_t cols = std::min(kPanel, out.cols - col);
    for (size_t row = 0; row < out.rows; row += kTileRows) {
      // A short tile repeats its last row.
      const size_t rows = std::min(kTileRows, out.rows - row);
      const float* starts[kTileRows];
      for (size_t r = 0; r < kTileRows; ++r) {
        starts[r] = a[row + std::min(r, rows - 1)];
        __builtin_prefetch(out[row + std::min(r, rows - 1)] + col, 1);
      }
      MultiplyTile<Terms>([&](size_t r, size_t k) ROWMILL_INLINE { return starts[r][k]; },
                          b.At(col), a.cols, tile);
      store(tile, kPanel, out.Rows(row, rows).Cols(col, cols), col);
    }
  }
}

// For a right side of one column, as in the layer that gives the logit.
template <class Finish>
void MultiplyByColumn(ConstMatrix a, const float* b, Matrix out, const Finish& finish) {
  constexpr size_t kChains = 8;
  const Single d;
  for (size_t row = 0; row < out.rows; row += kChains) {
    const size_t rows = std::min(kChains, out.rows - row);
    const float* starts[kChains];
    hn::Vec<Single> sums[kChains];
    for (size_t r = 0; r < kChains; ++r) {
      starts[r] = a[row + std::min(r, rows - 1)];
      sums[r] = hn::Zero(d);
    }
    for (size_t k = 0; k < a.cols; ++k) {
      HWY_UNROLL(8)
      for (size_t r = 0; r < kChains; ++r)
        sums[r] = hn::MulAdd(hn::LoadU(d, starts[r] + k), hn::LoadU(d, b + k), sums[r]);
    }
    for (size_t r = 0; r < rows; ++r)
      hn::StoreU(finish(d, sums[r], out[row + r], 0), d, out[row + r]);
  }
}

template <class Finish>
void Multiply(ConstMatrix a, const PackedMatrix& b, Matrix out, const Finish& finish) {
  const Panels panels{b.words(), b.depth()};
  a = AcrossColumns(b.kind(), a);
  if (b.cols() == 1) return MultiplyByColumn(a, b.words(), out, finish);
  b.kind() == Words::kPairs ? Multiply<Pairs>(a, panels, out, finish)
                            : Multiply<Singles>(a, panels, out, finish);
}

void Affine(ConstMatrix a, const PackedMatrix& b, const float* bias, bool relu, Matrix out) {
  Multiply(a, b, out, [=](auto d, auto product, const float* /*old*/, size_t col) ROWMILL_INLINE {
    const auto sum = hn::Add(product, hn::LoadU(d, bias + col));
    return relu ? Relu(d, sum) : sum;
  });
}

void AddProduct(ConstMatrix a, const PackedMatrix& b, Matrix out) {
  Multiply(a, b, out, [](auto d, auto product, const float* old, size_t /*col*/) ROWMILL_INLINE {
    return hn::Add(product, hn::LoadU(d, old));
  });
}

// Each strip of kTileRows columns is stored whole.
void CutIntoStrips(ConstMatrix a, float* HWY_RESTRICT strips) {
  constexpr size_t kAhead = 24;
  const size_t whole = a.cols / kTileRows * kTileRows;
  for (size_t k = 0; k < a.rows; ++k) {
    if (k + kAhead < a.rows) Prefetch(a[k + kAhead], a.cols * sizeof(float));
    float* to = strips + k * kTileRows;
    for (size_t col = 0; col < whole; col += kTileRows) {
      hwy::CopyBytes<kTileRows * sizeof(float)>(a[k] + col, to + col * a.rows);
    }
    if (whole == a.cols) continue;
    for (size_t r = 0; r < kTileRows; ++r) {
      to[whole * a.rows + r] = a[k][std::min(whole + r, a.cols - 1)];
    }
  }
}

template <class Terms>
void MultiplyTransposed(ConstMatrix a, Panels b, std::span<const uint32_t> lane_starts,
                        Matrix out) {
  thread_local Buffer<float> scratch;
  const LaneRange lanes{0, static_cast<uint32_t>(lane_starts.size() - 1)};
  const size_t rows = RoundUp(a.cols, kTileRows);
  const size_t padded_depth = a.rows + kCacheLine;  // Keeps rows out of each other's cache sets.
  scratch.resize(rows * (lanes.depth() * kWidePanel + padded_depth));
  float* stack = scratch.data();
  float* rearranged = stack + rows * lanes.depth() * kWidePanel;
  const auto store = [&](size_t stride, size_t col, size_t cols) ROWMILL_INLINE {
    for (size_t r = 0; r < out.rows; ++r) CopyVector(stack + r * stride, cols, out[r] + col);
  };

  thread_local NonZeros non_zeros;
  if (NonZeros::SeemFew(a, a.rows / lanes.size(), out.cols)) {
    const Matrix transposed{rearranged, a.cols, a.rows, padded_depth};
    Transpose(a, transposed);
    non_zeros.Find(transposed);
    return ForEachWidePanel(out.cols, [&](size_t col, size_t cols) ROWMILL_INLINE {
      SumOverLanes(lanes, a.cols * kWidePanel, stack, [&](uint32_t lane, float* sums) HWY_ATTR {
        MultiplySkippingZeros<Terms>(transposed, non_zeros, b, col, cols, lane_starts[lane],
                                     lane_starts[lane + 1], sums);
      });
      store(kWidePanel, col, cols);
    });
  }

  CutIntoStrips(a, rearranged);
  for (size_t col = 0; col < out.cols; col += kPanel) {
    SumOverLanes(lanes, rows * kPanel, stack, [&](uint32_t lane, float* sums) HWY_ATTR {
      const size_t first = lane_starts[lane];
      for (size_t row = 0; row < rows; row += kTileRows) {
        const float* strip = rearranged + row * a.rows + first * kTileRows;
        MultiplyTile<Terms>(
            [=](size_t r, size_t k) ROWMILL_INLINE { return strip[k * kTileRows + r]; },
            b.At(col) + first * kPanel, lane_starts[lane + 1] - first, sums + row * kPanel);
      }
    });
    store(kPanel, col, std::min(kPanel, out.cols - col));
  }
}

void MultiplyTransposedByColumn(ConstMatrix a, const float* b,
                                std::span<const uint32_t> lane_starts, Matrix out) {
  const LaneRange lanes{0, static_cast<uint32_t>(lane_starts.size() - 1)};
  thread_local Buffer<float> stack;
  stack.resize(lanes.depth() * a.cols);
  SumOverLanes(lanes, a.cols, stack.data(), [&](uint32_t lane, float* sums) HWY_ATTR {
    // A few rows at a time, so that each sum stays in a register and the rows in the cache.
    constexpr size_t kRows = 16;
    std::fill_n(sums, a.cols, 0.0F);
    for (size_t first = lane_starts[lane]; first < lane_starts[lane + 1]; first += kRows) {
      const size_t end = std::min<size_t>(first + kRows, lane_starts[lane + 1]);
      for (size_t k = end; k < std::min(end + kRows, a.rows); ++k)
        Prefetch(a[k], a.cols * sizeof(float));
      ForEachVector(a.cols, [&](auto d, size_t i) ROWMILL_INLINE {
        auto sum = hn::LoadU(d, sums + i);
        for (size_t k = first; k < end; ++k)
          sum = hn::MulAdd(hn::LoadU(d, a[k] + i), hn::Set(d, b[k]), sum);
        hn::StoreU(sum, d, sums + i);
      });
    }
  });
  for (size_t r = 0; r < out.rows; ++r) out[r][0] = stack[r];
}

void TransposedProduct(ConstMatrix a, const PackedMatrix& b, std::span<const uint32_t> lane_starts,
                       Matrix out) {
  if (b.cols() == 1)
    return MultiplyTransposedByColumn(AcrossRows(b.kind(), a), b.words(), lane_starts, out);
  const Panels panels{b.words(), b.depth()};
  if (b.kind() != Words::kPairs)
    return MultiplyTransposed<Singles>(AcrossRows(b.kind(), a), panels, lane_starts, out);
  const auto cuts_a_pair = [&](uint32_t start) { return start % 2 != 0 && start != a.rows; };
  if (std::ranges::any_of(lane_starts, cuts_a_pair)) {
    thread_local MatrixBuffer buffer;
    return MultiplyTransposed<Singles>(AcrossRows(Words::kRoundedFloats, a),
                                       Unpaired(panels, b.cols(), buffer), lane_starts, out);
  }
  thread_local std::vector<uint32_t> starts;
  starts.clear();
  for (const uint32_t start : lane_starts) starts.push_back((start + 1) / 2);
  MultiplyTransposed<Pairs>(AcrossRows(Words::kPairs, a), panels, starts, out);
}

void Pack(ConstMatrix source, size_t first_row, PackedMatrix& b) {
  source = AcrossRows(b.kind(), source);
  if (b.cols() == 1) {
    for (size_t row = 0; row < source.rows; ++row) b.words()[first_row + row] = source[row][0];
    return;
  }
  const size_t packed_rows = b.depth();
  float* HWY_RESTRICT packed = b.words() + first_row / (b.kind() == Words::kPairs ? 2 : 1) * kPanel;
  const size_t whole = source.cols / kPanel * kPanel;
  for (size_t row = 0; row < source.rows; ++row, packed += kPanel) {
    for (size_t col = 0; col < whole; col += kPanel) {
      CopyVector(source[row] + col, kPanel, packed + col * packed_rows);
    }
    if (whole == source.cols) continue;
    float* last = packed + whole * packed_rows;
    hn::Store(hn::Zero(Full()), Full(), last);
    hn::Store(hn::Zero(Full()), Full(), last + kLanes);
    for (size_t col = whole; col < source.cols; ++col) last[col - whole] = source[row][col];
  }
}

void PackTransposed(ConstMatrix source, size_t first_col, PackedMatrix& b) {
  static_assert(PackedMatrix::kCutMultiple % kPanel == 0);
  if (b.cols() == 1)
    return CopyVector(AcrossColumns(b.kind(), source).data, source.cols, b.words());
  for (size_t first = 0; first < source.rows; first += kPanel) {
    const Matrix panel{b.words() + (first_col + first) * b.depth(), b.depth(), kPanel};
    const size_t count = std::min(kPanel, source.rows - first);
    if (count < kPanel) std::fill_n(panel.data, panel.rows * kPanel, 0.0F);
    Transpose(AcrossColumns(b.kind(), source.Rows(first, count)), panel);
  }
}

template <class Terms>
double Burn(size_t rounds) {
  constexpr size_t kChains = 2 * kTileRows;
  const Full d;
  volatile float opaque = 0.5F;
  const auto half = hn::Set(d, opaque);
  hn::Vec<Full> sums[kChains];
  for (auto& sum : sums) sum = hn::Set(d, opaque);
  for (size_t round = 0; round < rounds; ++round) {
    HWY_UNROLL(12)
    for (auto& sum : sums) sum = Terms::MulAdd(half, half, sum);
  }
  HWY_UNROLL(12)
  for (auto& sum : sums) opaque = hn::GetLane(hn::SumOfLanes(d, sum));
  return 2.0 * kChains * kLanes * static_cast<double>(rounds);
}

double BurnMultiplyAdds(size_t rounds, Precision precision) {
  return precision == Precision::kBf16 && HasPairs() ? 2 * Burn<Pairs>(rounds)
                                                     : Burn<Singles>(rounds);
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(PanelCols);
HWY_EXPORT(HasPairs);
HWY_EXPORT(Pack);
HWY_EXPORT(PackTransposed);
HWY_EXPORT(Affine);
HWY_EXPORT(AddProduct);
HWY_EXPORT(TransposedProduct);
HWY_EXPORT(BurnMultiplyAdds);

void PackedMatrix::Resize(size_t rows, size_t cols, Precision precision) {
  rows_ = rows;
  cols_ = cols;
  // A single column is stored plainly.
  const bool pairs = cols != 1 && HWY_DYNAMIC_DISPATCH(HasPairs)();
  kind_ = precision == Precision::kFp32 ? Words::kFloats
          : pairs                       ? Words::kPairs
                                        : Words::kRoundedFloats;
  words_.resize(depth() * (cols == 1 ? 1 : RoundUp(cols, HWY_DYNAMIC_DISPATCH(PanelCols)())));
}

void PackedMatrix::Pack(ConstMatrix source, size_t first_row) {
  ROWMILL_CHECK(kind_ == Words::kFloats || first_row % 2 == 0);
  HWY_DYNAMIC_DISPATCH(Pack)(source, first_row, *this);
}

void PackedMatrix::PackTransposed(ConstMatrix source, size_t first_col) {
  HWY_DYNAMIC_DISPATCH(PackTransposed)(source, first_col, *this);
}

void Affine(ConstMatrix a, const PackedMatrix& b, const float* bias, bool relu, Matrix out) {
  HWY_DYNAMIC_DISPATCH(Affine)(a, b, bias, relu, out);
}

void AddProduct(ConstMatrix a, const PackedMatrix& b, Matrix out) {
  HWY_DYNAMIC_DISPATCH(AddProduct)(a, b, out);
}

void TransposedProduct(ConstMatrix a, const PackedMatrix& b, std::span<const uint32_t> lane_starts,
                       Matrix out) {
  HWY_DYNAMIC_DISPATCH(TransposedProduct)(a, b, lane_starts, out);
}

double BurnMultiplyAdds(size_t rounds, Precision precision) {
  return HWY_DYNAMIC_DISPATCH(BurnMultiplyAdds)(rounds, precision);
}

}  // namespace rowmill::kernels
#endif
