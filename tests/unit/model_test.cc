#include <nlohmann/json.hpp>

#include <cmath>

#include "eval/metrics.h"
#include "models/ranking/click_models.h"
#include "network_support.h"
#include "nn/head.h"
#include "nn/layer_kinds.h"
#include "nn/loss.h"
#include "nn/network.h"

namespace rowmill {
namespace {

// Two fields share a table, one is narrower, and one is pooled by max. A plain
// model has none of these, and widths at which its layers read the tables' rows directly.
class NetworkTest : public NetworkFixture,
                    public testing::TestWithParam<std::tuple<std::string, data::Task, bool>> {
 protected:
  NetworkTest() {
    using enum data::ColumnKind;
    const auto& [model, task, is_plain] = GetParam();
    data::Schema schema{{{"y", kLabel}, {"a", kCategorical}, {"n", kNumeric}, {"b", kBoth}}};
    schema.targets = {{.task = task, .negative_rate = task == data::Task::kBinary ? 0.5 : 1}};
    if (task == data::Task::kMulticlass) schema.targets[0].classes = {"x", "y", "z"};
    // Without lists, a binary model takes the kernel for pairs.
    if (task != data::Task::kBinary && !is_plain) {
      schema.columns.push_back({.name = "c", .kind = kList, .shares = 1});
      schema.columns.push_back({.name = "d", .kind = kList, .pooling = data::Pooling::kMax});
      schema.columns.push_back({.name = "e", .kind = kList});
    }
    models::ModelOptions options =
        is_plain ? models::ModelOptions{model, 16, {16, 4}, 1}
                 : models::ModelOptions{
                       model, 3, {5, 4}, 2, {task == data::Task::kBinary ? "b=2" : "e=2"}};
    // Dropout is left to a test of its own, since scoring does without it.
    options.layer_norm = options.has_tower() && task == data::Task::kMulticlass;
    // Among a few ReLUs all may be zero, where normalising is too steep for finite differences.
    if (options.layer_norm) options.hidden = {14, 12};
    Fill(models::DescribeClickModel(options, schema, std::vector(schema.outputs(), 0.3)), schema);
  }

  // From the formulas, in double.
  double LossOf(ConstMatrix outputs) const {
    double sum = 0;
    for (size_t i = 0; i < kExamples; ++i) {
      const double y = batch_.labels.view()[i][0];
      const double z = outputs[i][0];
      double powers = 0;
      for (size_t c = 0; c < outputs.cols; ++c) powers += std::exp(double{outputs[i][c]});
      const data::Task task = architecture_.objectives[0].task;
      sum += batch_.weights[i] * (task == data::Task::kBinary
                                      ? std::log1p(2 * powers) - (z + std::log(2)) * y
                                  : task == data::Task::kRegression
                                      ? (z - y) * (z - y) / 2
                                      : std::log(powers) - outputs[i][static_cast<size_t>(y)]);
    }
    return sum;
  }
};

std::string NameOfCase(const testing::TestParamInfo<NetworkTest::ParamType>& test) {
  const std::string& model = std::get<0>(test.param);
  return fmt::format("{}_{}", model == "wide-deep" ? "wide_deep" : model,
                     data::NameOf(std::get<1>(test.param)));
}

INSTANTIATE_TEST_SUITE_P(
    Model, NetworkTest,
    testing::Combine(testing::Values("lr", "fm", "wide-deep", "deepfm", "dcn", "dlrm"),
                     testing::Values(data::Task::kBinary, data::Task::kRegression,
                                     data::Task::kMulticlass),
                     testing::Values(false)),
    NameOfCase);
INSTANTIATE_TEST_SUITE_P(Plain, NetworkTest,
                         testing::Combine(testing::Values("fm", "wide-deep", "deepfm"),
                                          testing::Values(data::Task::kBinary),
                                          testing::Values(true)),
                         NameOfCase);

TEST_P(NetworkTest, GradientsMatchCentralDifferences) {
  ThreadPool pool(1);
  nn::Network network(architecture_, pool);
  ExpectSlopes([&] {
    network.SetDenseWeights(weights_);
    network.Predict(batch_, weights_);
    return LossOf(network.logits());
  });
}

// The same step draws the same masks, so the loss of training is a smooth function too.
TEST_P(NetworkTest, DropoutsGradientIsThatOfItsOwnMask) {
  const nn::Slice logits = Logits();
  architecture_.Append(
      {.kind = &nn::kDropoutLayer, .width = logits.width, .inputs = {logits}, .constant = {0.5}});
  architecture_.heads.clear();
  architecture_.AddLabelHeads();
  ThreadPool pool(1);
  nn::Network network(architecture_, pool);
  std::vector<MatrixBuffer> gradients;
  float& bias = weights_.back().view()[weights_.back().view().rows - 1][0];
  const auto loss_after = [&](float change) {
    bias += change;
    return network.Train(batch_, weights_, {}, gradients);
  };
  constexpr float kStep = 0x1p-7F;
  const double up = loss_after(kStep);
  const double down = loss_after(-2 * kStep);
  loss_after(kStep);
  const double slope = gradients.back().view()[weights_.back().view().rows - 1][0];
  EXPECT_NEAR((up - down) / (2 * kStep), slope, 2e-3 * (1 + std::abs(slope)));

  const ConstMatrix outputs = network.logits();
  size_t dropped = 0;
  for (size_t i = 0; i < kExamples; ++i) dropped += outputs[i][0] == 0 ? 1 : 0;
  EXPECT_THAT(dropped, testing::AllOf(testing::Gt(1), testing::Lt(kExamples - 1)));
}

// The cross-entropy of each lane's first example among the lane's others.
class FirstOfLaneHead final : public nn::Head {
 public:
  explicit FirstOfLaneHead(nn::Slice score) : score_(score) {}

  bool sees_lane() const override { return true; }
  void AddLoss(const nn::Chunk& chunk, std::span<double> losses) const override {
    if (chunk.count == 0) return;
    std::vector<float> scores(chunk.count);
    std::vector<float> gradients(chunk.count);
    for (size_t i = 0; i < chunk.count; ++i) scores[i] = chunk.Value(score_)[i][0];
    losses[0] += nn::Objective{data::Task::kMulticlass}(scores, 0, gradients);
    for (size_t i = 0; i < chunk.count; ++i) chunk.Gradient(score_)[i][0] += gradients[i];
  }

 private:
  nn::Slice score_;
};

using ListModelTest = NetworkTest;
INSTANTIATE_TEST_SUITE_P(Lists, ListModelTest,
                         testing::Values(std::tuple("wide-deep", data::Task::kRegression, false)),
                         NameOfCase);

TEST_P(ListModelTest, ASecondHeadSeesTheOtherExamplesOfItsLane) {
  architecture_.heads.push_back(std::make_shared<FirstOfLaneHead>(Logits()));
  ThreadPool pool(3);
  nn::Network network(architecture_, pool);
  std::vector<MatrixBuffer> gradients;
  const double loss = network.Train(batch_, weights_, {}, gradients);
  const ConstMatrix scores = network.logits();
  double expected = LossOf(scores);
  for (const auto& [begin, end] : {std::pair{0, 4}, {4, 9}, {9, 13}}) {
    double powers = 0;
    for (int i = begin; i < end; ++i) powers += std::exp(double{scores[i][0]});
    expected += std::log(powers) - scores[begin][0];
  }
  EXPECT_NEAR(loss, expected, 1e-5 * expected);
  ExpectSlopesOfTheTrainingLoss();
}

TEST_P(ListModelTest, ASequenceOfVectorsPassesThroughLayers) {
  const size_t field = architecture_.fields.size() - 1;
  const nn::Axis items{nn::Axis::kItems, field};
  const nn::Slice logits = Logits();
  const auto append = [&](const nn::LayerSpec& layer) {
    const nn::Slice output = architecture_.Append(layer);
    if (layer.kind->parameters != nullptr)
      Randomise(weights_.emplace_back(), layer.kind->parameters(layer).rows, layer.width);
    return output;
  };
  nn::Slice x = append({.kind = &nn::kItemsLayer,
                        .width = architecture_.table_dims[architecture_.fields[field].table],
                        .axis = items});
  x = append({.kind = &nn::kLinearLayer, .width = 9, .inputs = {x}, .axis = items});
  x = append({.kind = &nn::kLayerNormLayer, .width = 9, .inputs = {x}, .axis = items});
  x = append(
      {.kind = &nn::kDropoutLayer, .width = 9, .inputs = {x}, .constant = {0.25}, .axis = items});
  x = append({.kind = &nn::kSumItemsLayer, .width = 9, .inputs = {x}});
  x = append({.kind = &nn::kLinearLayer, .width = 1, .inputs = {x}});
  append({.kind = &nn::kSumLayer, .width = 1, .inputs = {logits, x}, .constant = {0}});

  Json saved = architecture_.ToJson();
  architecture_ = nn::Architecture::FromJson(saved);
  ExpectSlopesOfTheTrainingLoss();
  saved["layers"][logits.layer + 2].erase("items_of");
  EXPECT_THAT([&] { nn::Architecture::FromJson(saved); }, ThrowsWith("does not fit"));
}

TEST_P(NetworkTest, GradientsDoNotDependOnThreads) { EXPECT_EQ(Gradients(1), Gradients(3)); }

TEST_P(NetworkTest, ANonFiniteWeightIsReported) {
  weights_.back().view()[0][0] = INFINITY;
  ThreadPool pool(1);
  std::vector<MatrixBuffer> gradients;
  EXPECT_TRUE(std::isnan(nn::Network(architecture_, pool).Train(batch_, weights_, {}, gradients)));
}

TEST_P(NetworkTest, ItsDescriptionSurvivesSavingAndABadOneIsRefused) {
  Json json = architecture_.ToJson();
  EXPECT_EQ(nn::Architecture::FromJson(json).ToJson(), json);
  json["layers"].back()["inputs"][0]["first"] = 1000;
  EXPECT_THAT([&] { nn::Architecture::FromJson(json); }, ThrowsWith("does not fit"));
}

TEST(LossTest, HasItsCheckValueAndStaysFinite) {
  EXPECT_NEAR(nn::Probability(0.5), 0.622459, 1e-6);
  EXPECT_NEAR(nn::LogisticLoss(0.5, 1).value, 0.474077, 1e-6);
  EXPECT_NEAR(nn::LogisticLoss(0.5, 1).gradient, 0.622459 - 1, 1e-6);
  EXPECT_DOUBLE_EQ(nn::LogisticLoss(-1e4, 1).value, 1e4);
  EXPECT_LT(nn::Probability(1e4), 1);
  EXPECT_GT(nn::Probability(-1e4), 0);
}

TEST(MetricsTest, AucCountsOrderedPairsWithTiesAsHalves) {
  Random random = TestRandom(2);
  eval::Scores scores;
  std::array<std::vector<float>, 2> by_label;
  for (int i = 0; i < 500; ++i) {
    const uint64_t label = random.Below(2);
    by_label[label].push_back(static_cast<float>(random.Below(8) + label) / 4);
    scores.Add({&by_label[label].back(), 1}, static_cast<float>(label));
  }
  double ordered = 0;
  for (const float positive : by_label[1]) {
    for (const float negative : by_label[0])
      ordered += positive > negative ? 1 : positive == negative ? 0.5 : 0;
  }
  EXPECT_DOUBLE_EQ(scores.Summarise().auc.value(),
                   ordered / static_cast<double>(by_label[0].size() * by_label[1].size()));
}

TEST(MetricsTest, OneClassHasNoAuc) {
  eval::Scores scores;
  scores.Add(std::array{0.0F}, 1);
  EXPECT_EQ(scores.Summarise().auc, std::nullopt);
  EXPECT_NEAR(scores.Summarise().loss, std::log(2), 1e-9);
}

}  // namespace
}  // namespace rowmill
