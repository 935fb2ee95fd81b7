#include "table/optimizer.h"

#include <cmath>
#include <numeric>

#include "support.h"

namespace rowmill {
namespace {

using kernels::Rule;

ROWMILL_ON_EVERY_ISA(OptimizerTest);

// The check case of docs/models.md: a step, a step that leaves the row alone, and a step. The
// pair of weights is repeated to fill rows of several widths.
void ExpectCheckValues(table::Optimizer optimizer, double first, double second) {
  optimizer.rate = 0.1;
  for (const size_t width : {2, 16, 22}) {
    const auto repeated = [&](float a, float b) {
      std::vector<float> values;
      while (values.size() < width) values.insert(values.end(), {a, b});
      return values;
    };
    std::vector<float> row = repeated(1, -2);
    row.resize(width + optimizer.StateWidth(width));
    optimizer.InitialState(repeated(0, 0), row.data() + width);
    const uint32_t index = 0;
    kernels::Apply(optimizer.At(1, width), {repeated(0.5, -0.1).data(), 1, width}, &index,
                   {row.data(), 1, row.size()});
    kernels::Apply(optimizer.At(3, width), {repeated(-0.3, 0.2).data(), 1, width}, &index,
                   {row.data(), 1, row.size()});
    for (size_t i = 0; i < width; ++i)
      EXPECT_NEAR(row[i], i % 2 == 0 ? first : second, 1e-5) << i << " of " << width;
  }
}

TEST_P(OptimizerTest, Sgd) { ExpectCheckValues({Rule::kSgd}, 0.98, -2.01); }
TEST_P(OptimizerTest, Momentum) { ExpectCheckValues({Rule::kMomentum}, 0.935, -2.001); }
TEST_P(OptimizerTest, Adagrad) { ExpectCheckValues({Rule::kAdagrad}, 0.951450, -1.989443); }

TEST_P(OptimizerTest, RowwiseAdagrad) {
  ExpectCheckValues({.rule = Rule::kRowwiseAdagrad, .epsilon = 1e-8}, 0.929262, -2.017556);
}

TEST_P(OptimizerTest, RowwiseAdagradKeepsAVectorApartFromItsFirstOrderWeight) {
  const table::Optimizer optimizer{
      .rule = Rule::kRowwiseAdagrad, .rate = 1, .vector_width = 10, .vector_rate = 1};
  std::vector<float> row(11 + optimizer.StateWidth(11)), gradient(11, 0.5), expected(11, -1);
  gradient.back() = 8;
  expected.insert(expected.end(), {0.25, 64});
  const uint32_t index = 0;
  kernels::Apply(optimizer.At(1, 11), {gradient.data(), 1, 11}, &index,
                 {row.data(), 1, row.size()});
  EXPECT_THAT(row, testing::Pointwise(testing::FloatNear(1e-6), expected));
}

TEST_P(OptimizerTest, LazyAdam) {
  ExpectCheckValues({.rule = Rule::kAdam, .epsilon = 1e-8}, 0.883561, -1.931429);
}

// The paper keeps the point that steps and its average, and takes gradients between the two.
TEST_P(OptimizerTest, ScheduleFreeFollowsThePapersThreeSequences) {
  const table::Optimizer optimizer{.rule = Rule::kScheduleFree, .rate = 0.05, .epsilon = 1e-8};
  Random random = TestRandom(1);
  std::array<float, 3> row = {1, 0, 0};
  double point = 1;
  double average = 1;
  double squares = 0;
  for (uint64_t step = 1; step <= 5000; ++step) {
    const auto gradient = static_cast<float>(row[0] - 3 + random.Normal());
    const uint32_t index = 0;
    kernels::Apply(optimizer.At(step, 1), {&gradient, 1, 1}, &index, {row.data(), 1, 3});
    squares = 0.999 * squares + 0.001 * gradient * gradient;
    point -= 0.05 * gradient / std::sqrt(squares / (1 - std::pow(0.999, step)));
    average += std::max(4.0 / static_cast<double>(step + 3), 0.001) * (point - average);
    ASSERT_NEAR(row[0], 0.9 * average + 0.1 * point, 1e-3) << step;
  }
  EXPECT_NEAR(row[0], 3, 0.1);
}

TEST_P(OptimizerTest, Ftrl) {
  ExpectCheckValues({.rule = Rule::kFtrl, .epsilon = 0, .initial_accumulator = 0.1}, 0.426189,
                    -0.114563);
  ExpectCheckValues(
      {.rule = Rule::kFtrl, .epsilon = 1, .initial_accumulator = 0.1, .l1 = 0.5, .l2 = 0.1},
      0.126645, 0);
}

TEST_P(OptimizerTest, WeightDecayReachesTouchedRowsOnly) {
  ExpectCheckValues({.rule = Rule::kSgd, .weight_decay = 0.1}, 0.9606, -1.9703);
}

TEST_P(OptimizerTest, ClippingLimitsEachGradient) {
  ExpectCheckValues({.rule = Rule::kSgd, .clip = 0.15}, 1, -2.005);
}

TEST_P(OptimizerTest, VectorsLearnAtTheirOwnRate) {
  const table::Optimizer optimizer{
      .rule = Rule::kSgd, .rate = 1, .vector_width = 7, .vector_rate = 0.25};
  std::vector<float> row(8);
  const uint32_t index = 0;
  kernels::Apply(optimizer.At(1, 8), {std::vector<float>(8, -1).data(), 1, 8}, &index,
                 {row.data(), 1, 8});
  EXPECT_THAT(row, testing::ElementsAre(0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 1));
}

// Gradients with gaps between them are taken row by row.
TEST_P(OptimizerTest, RowsOfOneWeightStepAlikeSideBySide) {
  constexpr size_t kRows = 600, kStride = 4;
  Random random = TestRandom(1);
  for (const Rule rule : {Rule::kSgd, Rule::kMomentum, Rule::kAdagrad, Rule::kAdam, Rule::kFtrl}) {
    const table::Optimizer optimizer{.rule = rule, .clip = 1, .weight_decay = 0.1};
    std::vector<float> together(kRows * kStride), gradients(kRows - 33);
    for (float& value : together) value = static_cast<float>(random.Uniform());
    std::vector<float> apart = together;
    std::vector<uint32_t> rows(kRows);
    std::iota(rows.begin(), rows.end(), 0);
    random.Shuffle(std::span(rows));
    const TestMatrix spaced(gradients.size(), 1, random);
    for (size_t i = 0; i < gradients.size(); ++i) gradients[i] = spaced.view()[i][0];

    kernels::Apply(optimizer.At(3, 1), spaced.view(), rows.data(), {apart.data(), kRows, kStride});
    kernels::Apply(optimizer.At(3, 1), {gradients.data(), gradients.size(), 1}, rows.data(),
                   {together.data(), kRows, kStride});
    EXPECT_TRUE(together == apart) << static_cast<int>(rule);
  }
}

TEST_P(OptimizerTest, FtrlKeepsARowsFirstWeights) {
  const table::Optimizer optimizer{.rule = Rule::kFtrl, .epsilon = 0.01, .l1 = 0.1, .l2 = 0.2};
  std::vector<float> row = {0.5, -0.25, 0, 0, 0, 0};
  optimizer.InitialState(std::span(row).first(2), &row[2]);
  const uint32_t index = 0;
  kernels::Apply(optimizer.At(1, 2), {std::vector<float>(2).data(), 1, 2}, &index,
                 {row.data(), 1, 6});
  EXPECT_NEAR(row[0], 0.5, 1e-6);
  EXPECT_NEAR(row[1], -0.25, 1e-6);
}

TEST(ScheduleTest, FollowsItsFormulas) {
  using enum table::Schedule::Shape;
  EXPECT_DOUBLE_EQ((table::Schedule{kConstant, 4}.FactorAt(1)), 0.25);
  EXPECT_DOUBLE_EQ((table::Schedule{kConstant, 4}.FactorAt(99)), 1);
  EXPECT_DOUBLE_EQ((table::Schedule{kLinear, 4, 100}.FactorAt(5)), 1);
  EXPECT_DOUBLE_EQ((table::Schedule{kLinear, 4, 100}.FactorAt(55)), 0.505);
  EXPECT_DOUBLE_EQ((table::Schedule{kLinear, 4, 100}.FactorAt(999)), 0.01);
  EXPECT_NEAR((table::Schedule{kCosine, 0, 100}.FactorAt(26)),
              0.01 + 0.99 * (1 + std::cos(M_PI / 4)) / 2, 1e-12);
  EXPECT_DOUBLE_EQ((table::Schedule{kInverseSqrt, 0, 100}.FactorAt(301)), 0.5);
  EXPECT_DOUBLE_EQ((table::Schedule{kConstant, 4, 0, 1000}.FactorAt(1001)), 0.25);
}

}  // namespace
}  // namespace rowmill
