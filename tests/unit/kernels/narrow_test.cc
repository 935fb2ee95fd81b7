#include "kernels/sparse/narrow.h"

#include <cmath>

#include "kernels/sparse/rows.h"
#include "support.h"

namespace rowmill::kernels {
namespace {

ROWMILL_ON_EVERY_ISA(NarrowTest);

// From the definition of the two formats.
double ValueOf(RowType type, uint16_t bits) {
  const int fraction_bits = type == RowType::kFp16 ? 10 : 7;
  const int bias = type == RowType::kFp16 ? 15 : 127;
  const int exponent = (bits & 0x7fff) >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  const double size = std::ldexp(fraction + (exponent == 0 ? 0 : 1 << fraction_bits),
                                 std::max(exponent, 1) - bias - fraction_bits);
  return bits >> 15 != 0 ? -size : size;
}

std::vector<float> RoundTrip(RowType type, const std::vector<float>& values,
                             const uint32_t* seed = nullptr) {
  std::vector<float> stored(values.size() + 1);
  std::vector<float> back(values.size());
  Narrow(type, {values.data(), 1, values.size()}, seed, nullptr, {stored.data(), 1, stored.size()});
  Widen(type, {stored.data(), 1, stored.size()}, nullptr, {back.data(), 1, back.size()});
  return back;
}

TEST_P(NarrowTest, Every16BitValueIsKeptAndOthersGoToTheNearest) {
  for (const auto& [type, infinity] :
       {std::pair{RowType::kFp16, 0x7c00}, {RowType::kBf16, 0x7f80}}) {
    std::vector<float> low, high, middle, below, above, even;
    for (uint16_t size = 0; size + 1 < infinity; ++size) {
      const auto bits = static_cast<uint16_t>(size | (size % 3 == 1 ? 0x8000 : 0));
      const double a = ValueOf(type, bits), b = ValueOf(type, bits + 1);
      below.push_back(static_cast<float>(a));
      above.push_back(static_cast<float>(b));
      low.push_back(static_cast<float>(a + (b - a) * 0.4));
      high.push_back(static_cast<float>(a + (b - a) * 0.6));
      middle.push_back(static_cast<float>((a + b) / 2));
      even.push_back(static_cast<float>(size % 2 == 0 ? a : b));
    }
    const uint32_t seed = 7;
    EXPECT_EQ(RoundTrip(type, below), below);
    EXPECT_EQ(RoundTrip(type, above, &seed), above);
    EXPECT_EQ(RoundTrip(type, low), below);
    EXPECT_EQ(RoundTrip(type, high), above);
    EXPECT_EQ(RoundTrip(type, middle), even);
  }
  EXPECT_THAT(RoundTrip(RowType::kFp16, {1e9, -7e4}), testing::ElementsAre(65504, -65504));
}

TEST_P(NarrowTest, RandomRoundingIsRightOnAverage) {
  constexpr int kDraws = 20'000;
  for (const RowType type : {RowType::kFp16, RowType::kBf16}) {
    const std::vector<uint16_t> neighbours = {0x3c00, 0xb123, 0x2001, 0x1fff, 0x0401,
                                              0x0203, 0x8100, 0x3a3a, 0x2222};
    std::vector<float> values;
    std::vector<double> steps;
    for (const uint16_t bits : neighbours) {
      steps.push_back(ValueOf(type, bits + 1) - ValueOf(type, bits));
      values.push_back(static_cast<float>(ValueOf(type, bits) + steps.back() * steps.size() / 10));
    }
    std::vector<double> errors(values.size());
    Random random = TestRandom(1);
    for (int draw = 0; draw < kDraws; ++draw) {
      const auto seed = static_cast<uint32_t>(random.Next());
      const std::vector<float> rounded = RoundTrip(type, values, &seed);
      for (size_t i = 0; i < values.size(); ++i) {
        ASSERT_LT(std::abs((double{rounded[i]} - values[i]) / steps[i]), 1);
        errors[i] += (double{rounded[i]} - values[i]) / steps[i] / kDraws;
      }
    }
    EXPECT_THAT(errors, testing::Each(testing::DoubleNear(0, 0.015)));
  }
}

TEST_P(NarrowTest, EightBitsErrByUnderAStepAndOnlyOnce) {
  Random random = TestRandom(2);
  for (int round = 0; round < 2000; ++round) {
    std::vector<float> values(1 + random.Below(40));
    const double scale = round == 0 ? 0 : std::pow(10, random.Normal() * 3);
    float largest = 0;
    for (float& value : values)
      largest = std::max(largest, std::abs(value = static_cast<float>(random.Normal() * scale)));
    const std::vector<float> once = RoundTrip(RowType::kInt8, values);
    ASSERT_THAT(once, testing::Pointwise(testing::FloatNear(largest / 127), values));
    ASSERT_EQ(RoundTrip(RowType::kInt8, once), once);
  }
}

TEST_P(NarrowTest, RowsArePickedByNumber) {
  const std::vector<float> weights = {1, 2, 3, 4, 5, 6};
  std::vector<float> table(size_t{4} * 3, 9), out(9, 9);
  const std::vector<uint32_t> to = {3, 1}, from = {1, kNoRow, 3};
  Narrow(RowType::kBf16, {weights.data(), 2, 3}, nullptr, to.data(), {table.data(), 4, 3});
  Widen(RowType::kBf16, {table.data(), 4, 3}, from.data(), {out.data(), 3, 3});
  EXPECT_THAT(out, testing::ElementsAre(4, 5, 6, 0, 0, 0, 1, 2, 3));
  EXPECT_EQ(std::ranges::count(table, 9), 8) << "what follows the weights was changed";
}

}  // namespace
}  // namespace rowmill::kernels
