// Matrix products. Each output is one chain of multiply-adds in index order, so its bits depend
// neither on how rows are shared among threads nor on the vector width.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/memory.h"
#include "kernels/matrix.h"

namespace rowmill::kernels {

// With kBf16, both sides of a product are rounded to bf16, and the sums stay fp32. A CPU with
// AVX512-BF16 then takes two terms at once. Others give the same bits, and gain nothing.
// kInt16 is not for a PackedMatrix, but for the products of int16_gemm.h.
enum class Precision { kFp32, kBf16, kInt16 };

// A narrow layer, such as the one that gives the logit, costs little and stays exact.
constexpr Precision PrecisionFor(Precision wanted, size_t outputs) {
  return outputs < 16 ? Precision::kFp32 : wanted;
}

// The right-hand side of a product, stored as panels of columns in the order in which the current
// instruction set reads them. Pack once, multiply many times.
class PackedMatrix {
 public:
  // Leaves the contents unspecified.
  void Resize(size_t rows, size_t cols, Precision precision = Precision::kFp32);
  // Sets the rows from `first_row` on. Threads may set different rows at once. With kBf16, they cut
  // the matrix at even rows.
  void Pack(ConstMatrix source, size_t first_row = 0);
  // Sets the columns from `first_col` on to the transpose of `source`. Threads may set different
  // columns at once, if they cut the matrix at multiples of kCutMultiple.
  void PackTransposed(ConstMatrix source, size_t first_col = 0);
  static constexpr size_t kCutMultiple = 32;

  size_t rows() const { return rows_; }
  size_t cols() const { return cols_; }

  // For the kernels.
  enum class Words { kFloats, kRoundedFloats, kPairs };
  Words kind() const { return kind_; }
  size_t depth() const { return kind_ == Words::kPairs ? DivideUp(rows_, 2) : rows_; }
  const float* words() const { return words_.data(); }
  float* words() { return words_.data(); }

 private:
  Buffer<float> words_;
  size_t rows_ = 0;
  size_t cols_ = 0;
  Words kind_ = Words::kFloats;
};

// Products are fastest on a multiple of this many rows.
inline constexpr size_t kTileRows = 6;

// out = a b + bias, clamped at zero if `relu`. `bias` has out.cols entries.
void Affine(ConstMatrix a, const PackedMatrix& b, const float* bias, bool relu, Matrix out);

// out += a b
void AddProduct(ConstMatrix a, const PackedMatrix& b, Matrix out);

// out = transpose(a) b, summed within each lane and then in the lane tree. Lane i is the rows
// [lane_starts[i], lane_starts[i + 1]) of both. Fastest when a has at most kTransposedCols columns.
void TransposedProduct(ConstMatrix a, const PackedMatrix& b, std::span<const uint32_t> lane_starts,
                       Matrix out);
inline constexpr size_t kTransposedCols = 8 * kTileRows;

// Does nothing but independent multiply-adds, to show the core's limit. Returns how many
// floating-point operations it did.
double BurnMultiplyAdds(size_t rounds, Precision precision = Precision::kFp32);

}  // namespace rowmill::kernels
