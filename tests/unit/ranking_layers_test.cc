// The layers for several labels and for histories, and the counts.

#include <nlohmann/json.hpp>

#include <cmath>

#include "kernels/count_features.h"
#include "network_support.h"

namespace rowmill {
namespace {

// Two binary labels, of which the second implies the first, and a number. Some are missing. The
// list `seen` is a history for `item`.
class RankingLayersTest : public NetworkFixture, public testing::TestWithParam<std::string> {
 protected:
  RankingLayersTest() {
    using enum data::ColumnKind;
    const data::Schema schema{.columns = {{"click", kLabel},
                                          {"buy", kLabel},
                                          {"spend", kLabel},
                                          {"item", kCategorical},
                                          {"n", kNumeric},
                                          {.name = "seen", .kind = kList, .query = 3, .shares = 3}},
                              .targets = {{.column = 0, .share = 0.5},
                                          {.column = 1, .share = 1.5, .implies = 0},
                                          {.column = 2, .task = data::Task::kRegression}}};
    const models::ModelOptions options{
        .model = GetParam(), .dim = 3, .hidden = {6, 4}, .cross_layers = 1};
    Fill(models::DescribeClickModel(options, schema, {0.3, -0.5, 0}), schema);
    // The products of a history's vectors are scaled up, as suits vectors of their real size.
    const Matrix items = weights_[1].view();
    for (float& weight : std::span(items.data, items.rows * items.cols)) weight /= 2;
    for (size_t i = 0; i < kExamples; ++i) {
      for (size_t label = 0; label < 3; ++label) {
        batch_.labels.view()[i][label] =
            random_.Below(5) == 0 ? NAN : static_cast<float>(random_.Below(2));
      }
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Model, RankingLayersTest, testing::Values("deepfm", "dcn"));

TEST_P(RankingLayersTest, GradientsMatchCentralDifferences) {
  for (const nn::LayerKind* kind : {&nn::kMixtureLayer, &nn::kBothLayer, &nn::kMatchLayer,
                                    &nn::kAttendLayer, &nn::kSumItemsLayer}) {
    EXPECT_NE(std::ranges::count(architecture_.layers, kind, &nn::LayerSpec::kind), 0);
  }
  architecture_ = nn::Architecture::FromJson(architecture_.ToJson());
  ExpectSlopesOfTheTrainingLoss();
}

TEST_P(RankingLayersTest, TheLossIsTheWeightedSumOverTheLabelsThatAreThere) {
  ThreadPool pool(1);
  nn::Network network(architecture_, pool);
  std::vector<MatrixBuffer> gradients;
  const double loss = network.Train(batch_, weights_, {}, gradients);
  double expected = 0;
  for (size_t i = 0; i < kExamples; ++i) {
    const float* z = network.logits()[i];
    const float* y = batch_.labels.view()[i];
    const std::array each = {0.5 * (std::log1p(std::exp(z[0])) - y[0] * z[0]),
                             1.5 * (std::log1p(std::exp(z[1])) - y[1] * z[1]),
                             0.5 * (z[2] - y[2]) * (z[2] - y[2])};
    for (const double term : each) expected += std::isnan(term) ? 0 : batch_.weights[i] * term;
    EXPECT_LT(z[1], z[0]);
  }
  EXPECT_NEAR(loss, expected, 1e-5 * expected);
}

ROWMILL_ON_EVERY_ISA(CountsTest);

TEST_P(CountsTest, FeaturesFollowTheirFormulas) {
  constexpr size_t kRows = 333;
  const std::array priors = {kernels::CountPrior{.mean = 0.02F, .examples = 40},
                             kernels::CountPrior{.is_rate = false, .examples = 3}};
  Random random = TestRandom(1);
  std::vector<float> counts(4 * kRows);
  for (size_t i = 4; i < counts.size(); i += 2) {
    counts[i] = static_cast<float>(random.Below(uint64_t{2} << random.Below(20)));
    counts[i + 1] = std::floor(counts[i] * static_cast<float>(random.Uniform()));
  }
  std::vector<float> features(4 * kRows);
  kernels::CountFeatures({counts.data(), kRows, 4}, priors, {features.data(), kRows, 4});
  EXPECT_THAT(std::span(features).first(4), testing::Each(0));
  for (size_t i = 0; i < counts.size(); i += 4) {
    const double most = std::max(counts[i], counts[i + 2]);
    const double rate = (counts[i + 1] + 40 * 0.02) / (counts[i] + 40.0);
    EXPECT_NEAR(features[i], std::log1p(std::min(most, 0x1p19)) / 4, 1e-6);
    EXPECT_EQ(features[i + 1], most > 0 ? 1 : 0);
    EXPECT_NEAR(features[i + 2], std::log(rate / (1 - rate) / (0.02 / 0.98)), 1e-5);
    EXPECT_NEAR(features[i + 3], counts[i + 3] / (counts[i + 2] + 3.0), 1e-6);
  }
}

TEST_P(CountsTest, ARateSurvivesMoreExamplesThanAFloatCanCount) {
  const kernels::Update update = table::Optimizer{.rule = kernels::Rule::kCount}.At(1, 2);
  std::array<float, 2> row{};
  const std::array<float, 2> increment = {4001, 3};
  const uint32_t index = 0;
  for (int step = 0; step < 1'000'000; ++step)
    kernels::Apply(update, {increment.data(), 1, 2}, &index, {row.data(), 1, 2});
  EXPECT_NEAR(row[1] / row[0], 3.0 / 4001, 1e-8);
  EXPECT_THAT(row[0], testing::AllOf(testing::Ge(1 << 19), testing::Le(1 << 20)));
}

}  // namespace
}  // namespace rowmill
