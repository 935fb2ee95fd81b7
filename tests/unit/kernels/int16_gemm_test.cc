#include "kernels/dense/int16_gemm.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support.h"

namespace rowmill::kernels {
namespace {

ROWMILL_ON_EVERY_ISA(Int16ProductTest);

// The sum of left(k) * right(k) as the header defines it, in double.
template <class Left, class Right>
double RoundedSum(size_t depth, const Left& left, const Right& right) {
  const auto rounded = [](const auto& side, size_t first, size_t end) {
    float largest = 0;
    for (size_t k = first; k < end; ++k) largest = std::max(largest, std::abs(side(k)));
    std::vector<double> terms;
    for (size_t k = first; k < end; ++k)
      terms.push_back(std::nearbyint(side(k) * (kLargestInt16 / largest)) * largest / 4095.0);
    return terms;
  };
  double sum = 0;
  for (size_t first = 0; first < depth; first += kInt16Block) {
    const size_t end = std::min(first + kInt16Block, depth);
    const std::vector<double> a = rounded(left, first, end), b = rounded(right, first, end);
    for (size_t k = 0; k < a.size(); ++k) sum += a[k] * b[k];
  }
  return sum;
}

auto RowOf(const TestMatrix& matrix, size_t row) {
  return [&matrix, row](size_t k) { return matrix.view()[row][k]; };
}
auto ColumnOf(const TestMatrix& matrix, size_t col) {
  return [&matrix, col](size_t k) { return matrix.view()[k][col]; };
}

TEST_P(Int16ProductTest, IsTheProductOfRoundedOperands) {
  Random random = TestRandom(1);
  Int16Matrix packed;
  for (int round = 0; round < 24; ++round) {
    const size_t rows = 1 + random.Below(60), depth = 1 + random.Below(300),
                 cols = 1 + random.Below(70);
    const TestMatrix a(rows, depth, random), b(depth, cols, random), bias(1, cols, random);
    const TestMatrix tall_a(depth, rows, random), wide_b(cols, depth, random);
    const TestMatrix affine(rows, cols, random), sum(rows, cols, random), other(rows, cols, random);
    const bool relu = round % 2 == 0;

    packed.Pack(b.view());
    Affine(a.view(), packed, bias.view().data, relu, affine.view());
    affine.ExpectNear([&](size_t r, size_t c) {
      const double value = RoundedSum(depth, RowOf(a, r), ColumnOf(b, c)) + bias(0, c);
      return relu ? std::max(value, 0.0) : value;
    });
    packed.PackTransposed(wide_b.view());
    AddProduct(a.view(), packed, sum.view());
    sum.ExpectNear([&](size_t r, size_t c) {
      return sum.Before(r, c) + RoundedSum(depth, RowOf(a, r), RowOf(wide_b, c));
    });
    AddTransposedInt16Product(tall_a.view(), b.view(), other.view());
    other.ExpectNear([&](size_t r, size_t c) {
      return other.Before(r, c) + RoundedSum(depth, ColumnOf(tall_a, r), ColumnOf(b, c));
    });
  }
}

TEST_P(Int16ProductTest, TakesTheLargestSumsAtAnyScale) {
  constexpr size_t kDepth = 2 * kInt16Block;
  const std::vector<float> right(kDepth, -3);
  Int16Matrix packed;
  packed.Pack({right.data(), kDepth, 1});
  for (const float value : {0.0F, 1e-20F, -1.0F, 1e20F}) {
    const std::vector<float> left(kDepth, value);
    float out = 0;
    AddProduct({left.data(), 1, kDepth}, packed, {&out, 1, 1});
    EXPECT_FLOAT_EQ(out, value * -3 * kDepth);
  }
}

TEST_P(Int16ProductTest, HidesNoValueThatIsNotFinite) {
  using Limits = std::numeric_limits<float>;
  Random random = TestRandom(2);
  for (const float bad : {Limits::quiet_NaN(), -Limits::quiet_NaN(), -Limits::infinity()}) {
    const TestMatrix a(20, 20, random), b(20, 20, random), out(20, 20, random);
    a.view()[3][5] = b.view()[7][18] = bad;
    Int16Matrix packed;
    packed.Pack(b.view());
    AddProduct(a.view(), packed, out.view());
    for (size_t i = 0; i < 400; ++i)
      ASSERT_EQ(std::isfinite(out(i / 20, i % 20)), i / 20 != 3 && i % 20 != 18) << i;
  }
}

}  // namespace
}  // namespace rowmill::kernels
