#include <algorithm>
#include <cmath>

#include "kernels/dense/gemm.h"
#include "support.h"

namespace rowmill::kernels {
namespace {

ROWMILL_ON_EVERY_ISA(ShortcutProductTest);

// Products of a narrow matrix never skip zeros, so a column at a time gives the plain result.
TEST_P(ShortcutProductTest, SkippingZerosChangesNoBit) {
  Random random = TestRandom(1);
  for (int round = 0; round < 30; ++round) {
    const size_t rows = 32 + random.Below(150), depth = 32 + random.Below(150),
                 cols = 96 + random.Below(150);
    const TestMatrix a(rows, depth, random), b(depth, cols, random), deltas(rows, cols, random);
    for (size_t i = 0; i < rows * depth; ++i) {
      if (random.Below(10) < 7) a.view()[i / depth][i % depth] = 0;
    }
    const auto split = static_cast<uint32_t>(random.Below(rows));
    std::vector<uint32_t> starts = {0, split, split, static_cast<uint32_t>(rows)};
    const Precision precision = round % 2 == 0 ? Precision::kFp32 : Precision::kBf16;
    if (rows < 96) starts = {0, static_cast<uint32_t>(rows)};

    const auto products = [&](size_t step) {
      std::vector<float> out((rows + depth) * cols, 1);
      const Matrix all{out.data(), rows + depth, cols};
      PackedMatrix packed;
      for (size_t col = 0; col < cols; col += step) {
        packed.Resize(depth, step, precision);
        packed.Pack(b.view().Cols(col, step));
        AddProduct(a.view(), packed, all.Rows(0, rows).Cols(col, step));
        packed.Resize(rows, step, precision);
        packed.Pack(deltas.view().Cols(col, step));
        TransposedProduct(a.view(), packed, starts, all.Rows(rows, depth).Cols(col, step));
      }
      return out;
    };
    ASSERT_TRUE(products(cols) == products(1)) << rows << " x " << depth << " x " << cols;
  }
}

// To eight significant bits, ties to even.
float NearestBf16(float value) {
  int exponent = 0;
  const float fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

TEST_P(ShortcutProductTest, Bf16IsFp32OnRoundedOperands) {
  Random random = TestRandom(2);
  for (int round = 0; round < 60; ++round) {
    const size_t rows = 1 + random.Below(200), depth = 1 + random.Below(200),
                 cols = 1 + random.Below(200);
    const TestMatrix a(rows, depth, random), b(cols, depth, random), deltas(rows, cols, random);
    for (size_t i = 0; i < rows * depth; ++i) {
      if (random.Below(10) < (round % 3 == 0 ? 8 : 0)) a.view()[i / depth][i % depth] = 0;
    }
    const auto split = static_cast<uint32_t>(random.Below(rows));
    const std::vector<uint32_t> starts = {0, split, static_cast<uint32_t>(rows)};
    const size_t cut = random.Below(rows) / 2 * 2;

    const auto products = [&](Precision precision) {
      std::vector<float> out((rows + depth) * cols, 1);
      const Matrix all{out.data(), rows + depth, cols};
      PackedMatrix packed;
      packed.Resize(depth, cols, precision);
      packed.PackTransposed(b.view());
      AddProduct(a.view(), packed, all.Rows(0, rows));
      packed.Resize(rows, cols, precision);
      packed.Pack(deltas.view().Rows(cut, rows - cut), cut);
      packed.Pack(deltas.view().Rows(0, cut));
      TransposedProduct(a.view(), packed, starts, all.Rows(rows, depth));
      return out;
    };
    const std::vector<float> narrow = products(Precision::kBf16);
    ASSERT_FALSE(narrow == products(Precision::kFp32));
    for (const Matrix m : {a.view(), b.view(), deltas.view()}) {
      for (size_t row = 0; row < m.rows; ++row)
        std::transform(m[row], m[row] + m.cols, m[row], NearestBf16);
    }
    ASSERT_TRUE(narrow == products(Precision::kFp32)) << rows << " x " << depth << " x " << cols;
  }
}

}  // namespace
}  // namespace rowmill::kernels
