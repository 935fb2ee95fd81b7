#include "kernels/dense/int16_gemm.h"

#include <algorithm>
#include <bit>

#include "base/math.h"
#include "kernels/dense/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dense/int16_gemm.cc"
#include <hwy/foreach_target.h>

#include "kernels/dense/transpose-inl.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

using Words = hn::RebindToUnsigned<Full>;
using Sums = hn::RebindToSigned<Full>;

constexpr size_t kPanel = 2 * kFullLanes;
// One pair more than a block has keeps the panels out of each other's cache sets.
constexpr size_t kPanelWords = (kInt16Block / 2 + 1) * kPanel;

// Adding this leaves the nearest integer in a float's low bits.
constexpr float kRound = 0x1.8p23F;

// As integers, the magnitudes keep their order, and a NaN is the largest.
template <class D>
HWY_INLINE auto Magnitude(D d, const float* values) {
  return hn::BitCast(hn::RebindToSigned<D>(), hn::Abs(hn::LoadU(d, values)));
}

HWY_INLINE float UnitFor(int32_t largest) { return std::bit_cast<float>(largest) / kLargestInt16; }
HWY_INLINE float ScaleFor(int32_t largest) {
  return kLargestInt16 / std::bit_cast<float>(std::max(largest, std::bit_cast<int32_t>(1e-30F)));
}

// The low half of each word is the term.
template <class D>
HWY_INLINE auto Terms(D d, const float* values, hn::Vec<D> scale) {
  return hn::BitCast(hn::RebindToUnsigned<D>(),
                     hn::Add(hn::Mul(hn::LoadU(d, values), scale), hn::Set(d, kRound)));
}

// The place of a column's first pair, in a block.
constexpr size_t PlaceOf(size_t col) { return col / kPanel * kPanelWords + col % kPanel; }

// Packs one block. The pairs of a column are kPanel apart.
void PackColumns(ConstMatrix block, uint32_t* HWY_RESTRICT pairs, float* HWY_RESTRICT units) {
  constexpr size_t kRows = 8;
  thread_local Buffer<int32_t> largest_buffer;
  thread_local Buffer<float> scale_buffer;
  largest_buffer.assign(block.cols, 0);
  scale_buffer.resize(block.cols);
  int32_t* const largest = largest_buffer.data();
  float* const scales = scale_buffer.data();
  // A short group repeats its last row.
  const auto row = [&](size_t i) ROWMILL_INLINE { return block[std::min(i, block.rows - 1)]; };

  for (size_t first = 0; first < block.rows; first += kRows) {
    const float* rows[kRows];
    for (size_t r = 0; r < kRows; ++r) rows[r] = row(first + r);
    ForEachVector(block.cols, [&](auto d, size_t col) ROWMILL_INLINE {
      const hn::RebindToSigned<decltype(d)> integers;
      auto most = hn::LoadU(integers, largest + col);
      for (const float* values : rows) most = hn::Max(most, Magnitude(d, values + col));
      hn::StoreU(most, integers, largest + col);
    });
  }
  for (size_t col = 0; col < block.cols; ++col) {
    units[col] = UnitFor(largest[col]);
    scales[col] = ScaleFor(largest[col]);
  }
  for (size_t first = 0; first < block.rows; first += 2, pairs += kPanel) {
    const float* const low = block[first];
    const float* const high = row(first + 1);
    const uint32_t kept = first + 1 < block.rows ? UINT32_MAX : UINT16_MAX;
    ForEachVector(block.cols, [=](auto d, size_t col) ROWMILL_INLINE {
      const hn::RebindToUnsigned<decltype(d)> words;
      const auto scale = hn::LoadU(d, scales + col);
      const auto pair = hn::OrAnd(hn::ShiftLeft<16>(Terms(d, high + col, scale)),
                                  Terms(d, low + col, scale), hn::Set(words, UINT16_MAX));
      hn::StoreU(hn::And(pair, hn::Set(words, kept)), words, pairs + PlaceOf(col));
    });
  }
}

// Packs one row of a block, and returns its unit.
HWY_INLINE float PackRow(const float* HWY_RESTRICT values, size_t count,
                         uint32_t* HWY_RESTRICT pairs) {
  int32_t largest = 0;
  for (size_t i = 0; i < count; ++i)
    largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & INT32_MAX);
  const float scale = ScaleFor(largest);
  const auto term = [=](size_t i) ROWMILL_INLINE {
    return std::bit_cast<uint32_t>(values[i] * scale + kRound) & UINT16_MAX;
  };
  for (size_t i = 0; i < count / 2; ++i) pairs[i] = term(2 * i) | term(2 * i + 1) << 16;
  if (count % 2 != 0) pairs[count / 2] = term(count - 1);
  return UnitFor(largest);
}

HWY_INLINE hn::Vec<Sums> AddPairs(hn::Vec<Words> a, hn::Vec<Words> b, hn::Vec<Sums> sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Given the intrinsics, GCC does all of a tile's products first, and runs out of registers.
  decltype(sum.raw) products;
  asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
               : "+v"(sum.raw), "=v"(products)
               : "v"(a.raw), "v"(b.raw));
  return sum;
#else
  const auto high = [](hn::Vec<Words> word)
                        ROWMILL_INLINE { return hn::ShiftRight<16>(hn::BitCast(Sums(), word)); };
  const auto lows = hn::Mul(high(hn::ShiftLeft<16>(a)), high(hn::ShiftLeft<16>(b)));
  return hn::Add(sum, hn::Add(lows, hn::Mul(high(a), high(b))));
#endif
}

// tile[r][c] = the sum over `depth` pairs of rows[r][k * kStep] times the panel's [k][c]
template <size_t kStep>
HWY_INLINE void MultiplyTile(const uint32_t* const (&rows)[kTileRows],
                             const uint32_t* HWY_RESTRICT panel, size_t depth,
                             int32_t* HWY_RESTRICT tile) {
  hn::Vec<Sums> sums[kTileRows][2];
  HWY_UNROLL(6)
  for (auto& row : sums) row[0] = row[1] = hn::Zero(Sums());
  for (size_t k = 0; k < depth; ++k) {
    const auto left = hn::Load(Words(), panel + k * kPanel);
    const auto right = hn::Load(Words(), panel + k * kPanel + kFullLanes);
    HWY_UNROLL(6)
    for (size_t r = 0; r < kTileRows; ++r) {
      const auto factor = hn::Set(Words(), rows[r][k * kStep]);
      sums[r][0] = AddPairs(factor, left, sums[r][0]);
      sums[r][1] = AddPairs(factor, right, sums[r][1]);
    }
  }
  HWY_UNROLL(6)
  for (size_t r = 0; r < kTileRows; ++r) {
    hn::Store(sums[r][0], Sums(), tile + r * kPanel);
    hn::Store(sums[r][1], Sums(), tile + r * kPanel + kFullLanes);
  }
}

// One block of either side.
struct Block {
  const uint32_t* pairs;
  const float* units;
};

// out = base + a b, for one block of `terms`. Row r of `a` starts at place_of(r).
template <size_t kStep, class PlaceOfRow>
void MultiplyBlock(Block a, PlaceOfRow place_of, Block b, size_t terms, ConstMatrix base, bool relu,
                   Matrix out) {
  alignas(kCacheLine) int32_t tile[kTileRows * kPanel];
  for (size_t row = 0; row < out.rows; row += kTileRows) {
    // A short tile repeats its last row.
    const size_t rows = std::min(kTileRows, out.rows - row);
    const uint32_t* starts[kTileRows];
    for (size_t r = 0; r < kTileRows; ++r)
      starts[r] = a.pairs + place_of(row + std::min(r, rows - 1));
    for (size_t col = 0; col < out.cols; col += kPanel) {
      MultiplyTile<kStep>(starts, b.pairs + PlaceOf(col), DivideUp(terms, 2), tile);
      const auto store = [&](size_t cols) ROWMILL_INLINE {
        for (size_t r = 0; r < rows; ++r) {
          const float row_unit = a.units[row + r];
          const float* const old = base[row + r] + col;
          float* const to = out[row + r] + col;
          ForEachVector(cols, [&](auto d, size_t i) ROWMILL_INLINE {
            const auto sum = hn::LoadU(hn::RebindToSigned<decltype(d)>(), tile + r * kPanel + i);
            const auto unit = hn::Mul(hn::Set(d, row_unit), hn::LoadU(d, b.units + col + i));
            const auto value = hn::MulAdd(hn::ConvertTo(d, sum), unit, hn::LoadU(d, old + i));
            hn::StoreU(relu ? Relu(d, value) : value, d, to + i);
          });
        }
      };
      col + kPanel <= out.cols ? store(kPanel) : store(out.cols - col);
    }
  }
}

constexpr size_t BlockWords(size_t cols) { return DivideUp(cols, kPanel) * kPanelWords; }

Block BlockOf(const Int16Matrix& b, size_t first_row, size_t cols) {
  const size_t block = first_row / kInt16Block;
  return {b.pairs.data() + block * BlockWords(cols), b.units.data() + block * cols};
}

void Pack(ConstMatrix source, Int16Matrix& b) {
  const size_t blocks = DivideUp(source.rows, kInt16Block);
  // A last panel's spare columns are multiplied too, so they must hold something.
  b.pairs.resize(std::max(b.pairs.size(), blocks * BlockWords(source.cols)), 0);
  b.units.resize(blocks * source.cols);
  for (size_t i = 0, first = 0; i < blocks; ++i, first += kInt16Block) {
    PackColumns(source.Rows(first, std::min(kInt16Block, source.rows - first)),
                b.pairs.data() + i * BlockWords(source.cols), b.units.data() + i * source.cols);
  }
}

void PackTransposed(ConstMatrix source, Int16Matrix& b) {
  thread_local MatrixBuffer transposed;
  transposed.Resize(source.cols, source.rows);
  Transpose(source, transposed.view());
  Pack(transposed.view(), b);
}

// out = base + a b
void Multiply(ConstMatrix a, const Int16Matrix& b, ConstMatrix base, bool relu, Matrix out) {
  constexpr size_t kRows = 8 * kTileRows;
  constexpr size_t kRowWords = kInt16Block / 2;
  alignas(kCacheLine) uint32_t pairs[kRows * kRowWords];
  float units[kRows];
  for (size_t row = 0; row < a.rows; row += kRows) {
    const Matrix some = out.Rows(row, std::min(kRows, a.rows - row));
    for (size_t first = 0; first < a.cols; first += kInt16Block) {
      const size_t terms = std::min(kInt16Block, a.cols - first);
      for (size_t r = 0; r < some.rows; ++r)
        units[r] = PackRow(a[row + r] + first, terms, pairs + r * kRowWords);
      MultiplyBlock<1>(
          {pairs, units}, [](size_t r) ROWMILL_INLINE { return r * kRowWords; },
          BlockOf(b, first, out.cols), terms, first == 0 ? base.Rows(row, some.rows) : some,
          relu && first + terms == a.cols, some);
    }
  }
}

void AddTransposedProduct(ConstMatrix a, ConstMatrix b, Matrix out) {
  thread_local Int16Matrix left;
  thread_local Int16Matrix right;
  for (size_t first = 0; first < a.rows; first += kInt16Block) {
    const size_t terms = std::min(kInt16Block, a.rows - first);
    Pack(a.Rows(first, terms), left);
    Pack(b.Rows(first, terms), right);
    MultiplyBlock<kPanel>(BlockOf(left, 0, a.cols), PlaceOf, BlockOf(right, 0, b.cols), terms, out,
                          false, out);
  }
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(Pack);
HWY_EXPORT(PackTransposed);
HWY_EXPORT(Multiply);
HWY_EXPORT(AddTransposedProduct);

void Int16Matrix::Pack(ConstMatrix source) { HWY_DYNAMIC_DISPATCH(Pack)(source, *this); }

void Int16Matrix::PackTransposed(ConstMatrix source) {
  HWY_DYNAMIC_DISPATCH(PackTransposed)(source, *this);
}

void Affine(ConstMatrix a, const Int16Matrix& b, const float* bias, bool relu, Matrix out) {
  HWY_DYNAMIC_DISPATCH(Multiply)(a, b, {bias, out.rows, out.cols, 0}, relu, out);
}

void AddProduct(ConstMatrix a, const Int16Matrix& b, Matrix out) {
  HWY_DYNAMIC_DISPATCH(Multiply)(a, b, out, false, out);
}

void AddTransposedInt16Product(ConstMatrix a, ConstMatrix b, Matrix out) {
  HWY_DYNAMIC_DISPATCH(AddTransposedProduct)(a, b, out);
}

}  // namespace rowmill::kernels
#endif
