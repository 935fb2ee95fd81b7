#include <nlohmann/json.hpp>

#include <cmath>
#include <numeric>

#include "graph_support.h"
#include "kernels/contrast.h"
#include "kernels/messages.h"
#include "models/graph/batch_maker.h"
#include "nn/network.h"

namespace rowmill {
namespace {

// A model on the random graph, with weights that depend on the key alone.
class Trial {
 public:
  explicit Trial(models::GraphModelOptions options, bool several_labels = false)
      : graph_(0, true, [&](graph::GraphBuilder& graph) { AddRandomGraph(graph, several_labels); }),
        model_(Described(options)) {}

  const models::GraphModel& model() const { return model_; }
  const graph::Graph& graph() const { return *graph_; }

  void Sample(LaneRange own, uint32_t lanes) {
    maker_.MakeStep({.batch = 11, .lanes = lanes, .own_lanes = own, .shuffle_epoch = 0},
                    graph::GlobalSampler(*graph_, models::ExamplesOf(model_, data::Portion::kAll)),
                    0, batch);
    FillWeights();
  }
  double Train() { return network_.TrainLanes(batch, weights, {}, gradients); }

  std::vector<float> Encode(std::span<const table::Key> nodes) {
    maker_.MakeForNodes(nodes, 2, model_.layers.size(), batch);
    FillWeights();
    std::vector<float> out(nodes.size() * model_.layers.back().outputs);
    network_.SetDenseWeights(weights);
    network_.PredictLanes(batch, weights, model_.layers.back().last,
                          {out.data(), nodes.size(), model_.layers.back().outputs});
    return out;
  }

  // By table and key.
  std::map<std::pair<size_t, table::Key>, std::vector<float>> GradientRows() const {
    std::map<std::pair<size_t, table::Key>, std::vector<float>> rows;
    for (size_t t = 0; t < gradients.size(); ++t) {
      const ConstMatrix table = gradients[t].view();
      for (size_t i = 0; i < table.rows; ++i)
        rows[{t, KeyAt(t, i)}].assign(table[i], table[i] + table.cols);
    }
    return rows;
  }

  nn::GraphBatch batch;
  std::vector<MatrixBuffer> weights;
  std::vector<MatrixBuffer> gradients;

 private:
  models::GraphModel Described(models::GraphModelOptions& options) const {
    options.dim = 6;
    options.Complete(graph_->schema(), graph_->summary());
    return models::GraphModel::For(options, graph_->schema(), graph_->summary(), false, 0);
  }
  table::Key KeyAt(size_t table, size_t row) const {
    return model_.tables[table].is_dense() ? row : batch.tables[table].keys[row];
  }
  void FillWeights() {
    weights.resize(model_.tables.size());
    for (size_t t = 0; t < weights.size(); ++t) {
      const table::TableSpec& spec = model_.tables[t];
      weights[t].Resize(spec.is_dense() ? spec.dense_rows : batch.tables[t].keys.size(),
                        spec.width);
      for (size_t i = 0; i < weights[t].view().rows; ++i)
        table::Initializer{t, 0.6F, spec.width}.Fill(KeyAt(t, i),
                                                     {weights[t].view()[i], spec.width});
    }
  }

  TestGraph graph_;
  models::GraphModel model_;
  ThreadPool pool_{2};
  models::BatchMaker maker_{model_, *graph_};
  nn::Network network_{model_.architecture, pool_};
};

using GraphModelTest = testing::TestWithParam<models::GraphModelOptions>;

INSTANTIATE_TEST_SUITE_P(
    Models, GraphModelTest,
    testing::ValuesIn(std::vector<models::GraphModelOptions>{
        {.model = "graphsage", .fanout = {3, 2}, .use_id = true},
        {.model = "graphsage", .fanout = {3, 2}, .dropout = 0},
        {.model = "graphsage", .fanout = {3, 2}, .aggregator = "pool"},
        {.model = "graphsage", .negatives = 1, .fanout = {2, 2}, .unsupervised = true},
        {.model = "gcn", .fanout = {2, -1, 2}},
        {.model = "layerwise-gcn", .layer_size = 3},
        {.model = "gat", .fanout = {3, 3}, .heads = 2},
        {.model = "rgcn", .fanout = {4, 2}, .use_id = true},
        {.model = "deepwalk", .walk_length = 7, .window = 2},
        {.model = "node2vec", .walk_length = 7},
        {.model = "line"},
        {.model = "transe", .negatives = 9, .norm_penalty = 0.1},
        {.model = "distmult", .negatives = 9}}));

TEST_P(GraphModelTest, GradientsMatchCentralDifferences) {
  for (const bool several_labels : {false, true}) {
    Trial trial(GetParam(), several_labels);
    trial.Sample({0, 3}, 3);
    const double middle = trial.Train();
    const std::vector<MatrixBuffer> gradients = trial.gradients;
    size_t checked = 0;
    size_t kinks = 0;
    for (size_t t = 0; t < gradients.size(); ++t) {
      const Matrix table = trial.weights[t].view();
      double largest = 0;
      for (size_t i = 0; i < table.rows * table.cols; i += 1 + table.rows * table.cols / 90) {
        constexpr float kStep = 1.0F / 512;
        const float old = std::exchange(table.data[i], table.data[i] + kStep);
        const double up = (trial.Train() - middle) / kStep;
        table.data[i] = old - kStep;
        const double down = (middle - trial.Train()) / kStep;
        table.data[i] = old;
        const double slope = gradients[t].view().data[i];
        const double tolerance = 4e-3 * (1 + std::abs(slope));
        largest = std::max(largest, std::abs(slope));
        ++checked;
        if (std::abs((up + down) / 2 - slope) < tolerance) continue;
        // At a ReLU's corner the slope lies between the two sides'.
        ++kinks;
        EXPECT_TRUE(slope > std::min(up, down) - tolerance &&
                    slope < std::max(up, down) + tolerance)
            << trial.model().tables[t].name << '[' << i << "]: " << slope << " against " << down
            << " and " << up;
      }
      EXPECT_GT(largest, 1e-3) << trial.model().tables[t].name;
    }
    EXPECT_LT(kinks * 10, checked);
  }
}

TEST_P(GraphModelTest, TheSumOfTwoWorkersLanesIsTheWholeToTheBit) {
  for (const uint32_t lanes : {2, 7, 16}) {
    Trial trial(GetParam());
    const auto rows_of = [&](LaneRange own) {
      trial.Sample(own, lanes);
      trial.Train();
      return trial.GradientRows();
    };
    auto sum = rows_of(LanesOf(0, 2, lanes));
    for (const auto& [key, row] : rows_of(LanesOf(1, 2, lanes))) {
      sum[key].resize(row.size());
      std::ranges::transform(sum[key], row, sum[key].begin(), std::plus());
    }
    EXPECT_EQ(sum, rows_of({0, lanes}));
  }
}

TEST_P(GraphModelTest, SurvivesItsJsonAndGivesEachNodeTheSameInAnyCompany) {
  Trial trial(GetParam());
  EXPECT_EQ(ToJson(models::GraphModel::FromJson(trial.model().ToJson()).tables),
            ToJson(trial.model().tables));
  if (trial.model().layers.empty()) return;
  const Buffer<table::Key> nodes = graph::GlobalSampler(trial.graph(), {}).Nodes(0, 40);
  std::vector<float> apart;
  for (const table::Key& node : nodes)
    std::ranges::copy(trial.Encode({&node, 1}), std::back_inserter(apart));
  EXPECT_EQ(apart, trial.Encode(nodes));
}

TEST(GcnTest, MessagesAreTheSymmetricNormalisationOfTheWholeGraph) {
  const TestGraph graph(0, false, [](graph::GraphBuilder& builder) {
    for (table::Key leaf = 1; leaf <= 8; ++leaf) builder.AddEdge({{0}}, {{leaf}});
  });
  models::GraphModelOptions options{.model = "gcn", .fanout = {2}, .predict_fanout = 2};
  options.Complete(graph->schema(), graph->summary());
  const models::GraphModel model =
      models::GraphModel::For(options, graph->schema(), graph->summary(), false, 0);
  nn::GraphBatch batch;
  models::BatchMaker(model, *graph).MakeForNodes(std::vector<table::Key>{0, 1}, 1, 1, batch);
  // Two of the hub's eight neighbours stand for all.
  const float link = 1 / std::sqrt(9.0F * 2);
  EXPECT_THAT(
      batch.lanes[0].messages.factors,
      testing::Pointwise(testing::FloatEq(), {1 / 9.0F, 4 * link, 4 * link, 1 / 2.0F, link}));
}

// A local graph's features are summed where they lie, and a server's are fetched first.
TEST(SurroundingsTest, FeaturesSumToTheSameBitsHereAndFromServers) {
  const auto read = [](graph::GraphBuilder& graph) {
    Random random = TestRandom(3);
    for (table::Key node = 0; node < 60; ++node) {
      const graph::GraphBuilder::Row row = graph.AddNode({{node}});
      for (const size_t width : {3, 50}) {
        std::vector<float> values(width);
        for (float& value : values) value = static_cast<float>(random.Normal());
        graph.SetFeature(row, graph.NodeFeature({std::to_string(width)}), {.values = values});
      }
    }
    for (int i = 0; i < 200; ++i) graph.AddEdge({{random.Below(59)}}, {{random.Below(59)}}, 0, 1);
  };
  const auto summed = [&](uint32_t servers, const char* name) {
    const TestGraph graph(servers, false, read, true);
    models::GraphModelOptions options{.model = name, .predict_fanout = 4};
    options.Complete(graph->schema(), graph->summary());
    const models::GraphModel model =
        models::GraphModel::For(options, graph->schema(), graph->summary(), false, 0);
    nn::GraphBatch batch;
    models::BatchMaker(model, *graph)
        .MakeForNodes(std::vector<table::Key>{5, 59, 1000, 7, 5, 8}, 2, 2, batch);
    std::vector<float> values;
    for (const nn::GraphLane& lane : batch.lanes) {
      for (size_t i = 0; i < lane.summed.rows; ++i)
        values.insert(values.end(), lane.summed[i], lane.summed[i] + lane.summed.cols);
    }
    return values;
  };
  for (const char* name : {"graphsage", "gcn"}) {
    const std::vector<float> here = summed(0, name);
    EXPECT_GT(std::ranges::count_if(here, [](float value) { return value != 0; }), 500);
    EXPECT_EQ(here, summed(2, name));
  }
}

ROWMILL_ON_EVERY_ISA(MessagesTest);

TEST_P(MessagesTest, SumsMatchTheFormulaAtAnyWidth) {
  Random random = TestRandom(4);
  const std::array<uint32_t, 4> offsets = {1, 3, 3, 4};
  const std::array<uint32_t, 4> positions = {9, 2, 0, 1};
  const std::array factors = {9.0F, 0.5F, -2.0F, 3.0F};
  const kernels::Bags bags{positions.data(), offsets.data(), factors.data()};
  const std::array<uint32_t, 3> places = {1, 0, kernels::kNoRow};
  for (const size_t width : {1, 7, 16, 17, 50, 66, 129}) {
    const auto sum_of = [&](const auto& row) {
      return [&](size_t r, size_t c) {
        return r == 0 ? 0.5 * row(2, c) - 2 * row(0, c) : r == 1 ? 0 : 3 * row(1, c);
      };
    };
    const TestMatrix rows(3, width, random);
    const TestMatrix out(3, width, random);
    kernels::SumBagsWherePositive(rows.view(), bags, out.view());
    out.ExpectNear(
        [&](size_t r, size_t c) { return out.Before(r, c) > 0 ? sum_of(rows)(r, c) : 0; });
    kernels::SumBags(rows.view(), bags, out.view());
    out.ExpectNear(sum_of(rows));

    const TestMatrix total(1, width, random);
    kernels::AddRows(rows.view(), total.view().data);
    total.ExpectNear([&](size_t r, size_t c) {
      return total.Before(r, c) + rows(0, c) + rows(1, c) + rows(2, c);
    });

    std::vector<int16_t> steps(2 * width);
    for (int16_t& step : steps) step = static_cast<int16_t>(random.Next());
    const kernels::ScaledRows scaled{{steps.data(), 2, width}, places.data(), 0.25};
    const auto unpacked = [&](size_t r, size_t c) {
      return r == 2 ? 0 : steps[places[r] * width + c] * 0.25;
    };
    kernels::Unpack(scaled, out.view());
    out.ExpectNear(unpacked);
    kernels::SumScaledBags(scaled, bags, out.view());
    out.ExpectNear(sum_of(unpacked));
  }
}

ROWMILL_ON_EVERY_ISA(ContrastTest);

TEST_P(ContrastTest, MatchesTheFormulaAtAnyWidthAndStaysFiniteFarOut) {
  Random random = TestRandom(1);
  for (const size_t width : {1, 7, 8, 45, 128}) {
    const TestMatrix values(4, width, random);
    const TestMatrix gradients(4, width, random);
    for (size_t c = 0; c < width; ++c) values.view()[3][c] *= 100;
    const std::array<uint32_t, 4> rows = {0, 1, 2, 3};
    const std::array<uint32_t, 3> offsets = {0, 0, 5};
    const std::array<uint32_t, 5> partners = {0, 2, 3, 3, 2};
    const std::array factors = {1.0F, -0.5F, 2.0F, -1.0F, 0.25F};
    const kernels::PairSide side{values.view(), gradients.view(), rows.data(), rows.data()};
    const double loss =
        kernels::Contrast(side, 2, side, {partners.data(), offsets.data(), factors.data()}, 0.5);
    double expected = 0;
    std::array<double, 4> slopes{};
    for (size_t p = 0; p < partners.size(); ++p) {
      double margin = 0;
      for (size_t c = 0; c < width; ++c)
        margin += values(1, c) * values(partners[p], c) * (factors[p] > 0 ? 1 : -1);
      expected +=
          std::abs(factors[p]) * (std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin))));
      slopes[partners[p]] -= 0.5 * factors[p] / (1 + std::exp(margin));
    }
    EXPECT_NEAR(loss, expected, 1e-5 * expected);
    gradients.ExpectNear(
        [&](size_t r, size_t c) {
          return gradients.Before(r, c) +
                 (r != 1 ? slopes[r] * values(1, c)
                         : slopes[0] * values(0, c) + slopes[2] * values(2, c) +
                               slopes[3] * values(3, c));
        },
        1e-3);
  }
}

// The anchors span several blocks, and some have no pairs.
TEST_P(ContrastTest, ManyAnchorsGiveWhatEachGivesAlone) {
  constexpr size_t kAnchors = 21;
  Random random = TestRandom(6);
  const TestMatrix values(kAnchors, 35, random);
  std::vector<uint32_t> rows(kAnchors);
  std::iota(rows.begin(), rows.end(), 0);
  nn::WeightedLists pairs;
  pairs.Clear();
  for (size_t anchor = 0; anchor < kAnchors; ++anchor) {
    for (size_t i = 0; i < anchor % 7; ++i)
      pairs.Add(static_cast<uint32_t>(random.Below(kAnchors)), static_cast<float>(random.Normal()));
    pairs.EndList();
  }
  const auto contrast = [&](size_t at_once) {
    std::vector<float> gradients(kAnchors * values.view().cols);
    const kernels::PairSide all{
        values.view(), {gradients.data(), kAnchors, values.view().cols}, rows.data(), rows.data()};
    double loss = 0;
    for (size_t first = 0; first < kAnchors; first += at_once) {
      loss += kernels::Contrast({all.values, all.gradients, &rows[first], &rows[first]}, at_once,
                                all, pairs.bags().From(first), 1);
    }
    return std::pair(loss, gradients);
  };
  const auto [loss, gradients] = contrast(kAnchors);
  EXPECT_NEAR(loss, contrast(1).first, 1e-5 * loss);
  EXPECT_EQ(gradients, contrast(1).second);
}

TEST_P(ContrastTest, SoftmaxMatchesTheFormula) {
  Random random = TestRandom(2);
  for (const size_t width : {1, 9, 40}) {
    const TestMatrix logits(3, width, random);
    std::array<double, 3> sums{};
    double expected = 0;
    for (size_t r = 0; r < 3; ++r) {
      for (size_t c = 0; c < width; ++c) sums[r] += std::exp(logits(r, c));
      expected += std::log(sums[r]) - logits(r, 0);
    }
    EXPECT_NEAR(kernels::SoftmaxOfFirst(logits.view()), expected, 1e-5);
    logits.ExpectNear([&](size_t r, size_t c) { return std::exp(logits.Before(r, c)) / sums[r]; },
                      1e-6);
  }
}

}  // namespace
}  // namespace rowmill
