#include "eval/node_metrics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/bytes.h"
#include "base/math.h"
#include "base/text.h"
#include "kernels/elementwise.h"
#include "kernels/sparse/update.h"
#include "nn/dense_math.h"
#include "table/optimizer.h"

namespace rowmill::eval {
namespace {

struct NodeResult {
  double loss = 0;
  // Numbers of classes.
  size_t right = 0;
  size_t predicted = 0;
  size_t actual = 0;

  static NodeResult Of(double loss, std::span<const table::Key> predicted,
                       std::span<const table::Key> labels) {
    const auto right = std::ranges::count_if(
        predicted, [&](table::Key c) { return std::ranges::binary_search(labels, c); });
    return {.loss = loss,
            .right = static_cast<size_t>(right),
            .predicted = predicted.size(),
            .actual = labels.size()};
  }
};

// The results are summed in order, so the total does not depend on who computed them.
Metrics SummariseNodes(const std::vector<NodeResult>& results) {
  Metrics metrics{.examples = results.size()};
  double right = 0;
  double predicted_or_actual = 0;
  double exact = 0;
  for (const NodeResult& node : results) {
    metrics.loss += node.loss;
    metrics.losses.push_back(static_cast<float>(node.loss));
    right += static_cast<double>(node.right);
    predicted_or_actual += static_cast<double>(node.predicted + node.actual);
    exact += node.right == node.predicted && node.right == node.actual ? 1 : 0;
  }
  const auto nodes = static_cast<double>(results.size());
  metrics.loss /= nodes;
  metrics.own_figures = {
      {.key = "accuracy", .name = "accuracy", .value = exact / nodes},
      {.key = "micro_f1", .name = "micro-F1", .value = 2 * right / predicted_or_actual},
      {.key = "logloss", .name = "log-loss", .value = metrics.loss}};
  return metrics;
}

// The AUC of each class against the others. It takes memory for each node and class, so it is not
// measured for many classes.
class ClassAucs {
 public:
  explicit ClassAucs(size_t classes) : scores_(classes <= kMostClasses ? classes : 0) {}

  // Add reads what this writes for a node.
  void Append(std::span<const float> probabilities, std::span<const table::Key> labels,
              std::string& bytes) const {
    for (size_t i = 0; i < scores_.size(); ++i) {
      AppendValue(probabilities[i], bytes);
      AppendValue(std::ranges::binary_search(labels, i), bytes);
    }
  }

  void Add(ByteReader& in) {
    for (Scores& scores : scores_) {
      const double probability = std::clamp<double>(in.Value<float>(), 1e-30, 1 - 1e-9);
      const auto logit = static_cast<float>(Log(probability / (1 - probability)));
      scores.Add({&logit, 1}, in.Value<bool>() ? 1 : 0);
    }
  }

  // Over the classes that some nodes have, and some lack.
  std::optional<double> Mean(ThreadPool& pool) {
    std::vector<std::optional<double>> aucs(scores_.size());
    pool.ForEach("rank nodes", aucs.size(),
                 [&](size_t i) { aucs[i] = scores_[i].Summarise().auc; });
    double sum = 0;
    double count = 0;
    for (const std::optional<double> auc : aucs) {
      sum += auc.value_or(0);
      count += auc ? 1 : 0;
    }
    return count == 0 ? std::nullopt : std::optional(sum / count);
  }

 private:
  static constexpr size_t kMostClasses = 64;

  std::vector<Scores> scores_;
};

Metrics ScoreAmounts(GraphScorer& scorer, std::span<const table::Key> all) {
  const auto compute = [&](uint64_t first, size_t count) {
    graph::NodeData data;
    scorer.graph().LookUp({.labels = true}, all.subspan(first, count), data);
    const ConstMatrix outputs = scorer.Logits(all.subspan(first, count));
    std::string bytes;
    for (size_t i = 0; i < count; ++i) {
      AppendValue(outputs[i][0], bytes);
      AppendValue(graph::GraphSchema::ScaledAmount(data.labels.IdsOf(i)[0]), bytes);
    }
    return bytes;
  };
  const std::vector<double>& scale = scorer.model().schema.label_scale;
  Scores scores({data::Task::kRegression}, scale[0], scale[1]);
  std::vector<float> losses;
  ShareOut(scorer.worker(), all.size(), scorer.chunk(), compute, [&](std::string_view bytes) {
    for (ByteReader in(bytes); !in.done();) {
      const auto output = in.Value<float>();
      losses.push_back(static_cast<float>(scores.Add({&output, 1}, in.Value<float>())));
    }
  });
  Metrics metrics = scores.Summarise();
  metrics.losses = std::move(losses);
  return metrics;
}

struct Examples {
  MatrixBuffer vectors;
  graph::NodeData data;

  Examples(GraphScorer& scorer, const graph::Population& population) {
    constexpr uint64_t kMost = 20'000;
    const Buffer<table::Key> nodes = SomeNodes(scorer.graph(), population, kMost);
    scorer.graph().LookUp({.labels = true}, nodes, data);
    vectors.Resize(nodes.size(), scorer.model().EmbeddingWidth());
    scorer.Embed(nodes, vectors.view());
  }
};

// Centres both sets on the first, and scales them so that its vectors have a fixed mean length.
void Standardise(Matrix train, Matrix test) {
  constexpr double kMeanSquare = 10;
  std::vector<double> means(train.cols);
  double squares = 0;
  for (size_t col = 0; col < train.cols; ++col) {
    for (size_t row = 0; row < train.rows; ++row)
      means[col] += train[row][col] / static_cast<double>(train.rows);
    for (size_t row = 0; row < train.rows; ++row)
      squares += (train[row][col] - means[col]) * (train[row][col] - means[col]);
  }
  const double scale =
      squares > 0 ? std::sqrt(kMeanSquare * static_cast<double>(train.rows) / squares) : 0;
  for (const Matrix& set : {train, test}) {
    for (size_t row = 0; row < set.rows; ++row) {
      for (size_t col = 0; col < set.cols; ++col)
        set[row][col] = static_cast<float>((set[row][col] - means[col]) * scale);
    }
  }
}

// Minimises the summed loss plus half the squared weights, by full-batch Adam.
nn::LinearWeights Fit(const Examples& train, size_t classes, bool multi_label, ThreadPool& pool) {
  constexpr uint64_t kSteps = 150;
  const ConstMatrix inputs = train.vectors.view();
  const table::Optimizer adam{
      .rule = kernels::Rule::kAdam,
      .rate = 0.2,
      .schedule = {.shape = table::Schedule::Shape::kCosine, .decay_steps = kSteps},
      .epsilon = 1e-8};
  std::array<MatrixBuffer, 4> buffers;
  const Matrix rows = nn::Zeroed(buffers[0], inputs.cols + 1, classes + adam.StateWidth(classes));
  const Matrix weights = rows.Cols(0, classes);
  std::vector<uint32_t> all(rows.rows);
  std::iota(all.begin(), all.end(), 0);
  const Matrix logits = nn::Sized(buffers[1], inputs.rows, classes);
  const Matrix logit_gradients = nn::Sized(buffers[2], inputs.rows, classes);
  // The parts do not depend on the threads, so neither does their sum.
  const size_t parts = DivideUp(inputs.rows, 528);
  const Matrix gradients =
      nn::Sized(buffers[3], std::max<size_t>(parts, 1) * weights.rows, classes);
  const Matrix gradient = gradients.Rows(0, weights.rows);
  nn::LinearWeights layer(inputs.cols, classes);
  layer.MakeRoom(/*for_backward=*/false);
  for (uint64_t step = 1; step <= kSteps; ++step) {
    layer.Pack(weights, 0, weights.rows, /*for_backward=*/false);
    kernels::Zero(gradients);
    pool.ForEach("fit classifier", parts, [&](size_t part) {
      const size_t first = inputs.rows * part / parts;
      const size_t count = inputs.rows * (part + 1) / parts - first;
      layer.Forward(inputs.Rows(first, count), false, logits.Rows(first, count));
      for (size_t i = first; i < first + count; ++i)
        nn::LabelLoss(multi_label, {logits[i], classes}, train.data.labels.IdsOf(i),
                      {logit_gradients[i], classes});
      layer.AddGradient(inputs.Rows(first, count), logit_gradients.Rows(first, count),
                        gradients.Rows(part * weights.rows, weights.rows));
    });
    for (size_t part = 1; part < parts; ++part)
      kernels::Add(gradients.Rows(part * weights.rows, weights.rows), gradient);
    kernels::Add(weights, gradient.Rows(0, inputs.cols));
    kernels::Apply(adam.At(step, classes), gradient, all.data(), rows);
  }
  layer.Pack(weights, 0, weights.rows, /*for_backward=*/false);
  return layer;
}

}  // namespace

std::vector<table::Key> PredictedClasses(bool multi_label, std::span<const float> logits) {
  if (!multi_label)
    return {static_cast<table::Key>(std::ranges::max_element(logits) - logits.begin())};
  std::vector<table::Key> classes;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] > 0) classes.push_back(i);
  }
  return classes;
}

std::vector<float> NodePredictions(const models::GraphModel& model, std::span<const float> logits) {
  if (const std::vector<double>& scale = model.schema.label_scale; model.is_regression())
    return {static_cast<float>(scale[0] + scale[1] * logits[0])};
  std::vector<float> probabilities(logits.size());
  if (model.multi_label) {
    std::ranges::transform(logits, probabilities.begin(), nn::Probability);
  } else {
    nn::Softmax(logits, probabilities);
  }
  return probabilities;
}

// Buckets are hash ranges, so evenly spaced ranks are a fair sample.
Buffer<table::Key> SomeNodes(const graph::Graph& graph, const graph::Population& population,
                             uint64_t limit) {
  const graph::GlobalSampler global_sampler(graph, population);
  std::vector<graph::Spot> spots(std::min(limit, global_sampler.size()));
  for (size_t i = 0; i < spots.size(); ++i)
    spots[i] = global_sampler.AtRank(
        static_cast<uint64_t>(__uint128_t{i} * global_sampler.size() / spots.size()));
  Buffer<graph::Edge> picked;
  global_sampler.Pick(spots, picked);
  Buffer<table::Key> nodes(picked.size());
  std::ranges::transform(picked, nodes.begin(), &graph::Edge::source);
  return nodes;
}

Metrics ScoreNodes(GraphScorer& scorer, const graph::Population& population, uint64_t limit) {
  const Buffer<table::Key> all = SomeNodes(scorer.graph(), population, limit);
  if (scorer.model().is_regression()) return ScoreAmounts(scorer, all);
  const size_t classes = scorer.model().schema.classes.size();
  ClassAucs aucs(classes);
  const bool multi_label = scorer.model().multi_label;
  const auto compute = [&](uint64_t first, size_t count) {
    const std::span<const table::Key> nodes = std::span(all).subspan(first, count);
    graph::NodeData data;
    scorer.graph().LookUp({.labels = true}, nodes, data);
    const ConstMatrix logits = scorer.Logits(nodes);
    constexpr size_t kNodesForATask = 128;
    std::vector<std::string> parts(DivideUp(count, kNodesForATask));
    scorer.pool().ForEach("score nodes", parts.size(), [&](size_t part) {
      std::vector<float> logit_gradients(logits.cols);
      for (size_t i = part * kNodesForATask; i < std::min(count, (part + 1) * kNodesForATask);
           ++i) {
        const std::span row(logits[i], logits.cols);
        const std::span<const table::Key> labels = data.labels.IdsOf(i);
        const double loss = nn::LabelLoss(multi_label, row, labels, logit_gradients);
        AppendValue(NodeResult::Of(loss, PredictedClasses(multi_label, row), labels), parts[part]);
        aucs.Append(NodePredictions(scorer.model(), row), labels, parts[part]);
      }
    });
    return Join(parts, "");
  };
  std::vector<NodeResult> results;
  ShareOut(scorer.worker(), all.size(), scorer.chunk(), compute, [&](std::string_view bytes) {
    for (ByteReader in(bytes); !in.done(); aucs.Add(in)) results.push_back(in.Value<NodeResult>());
  });
  Metrics metrics = SummariseNodes(results);
  if (const std::optional<double> auc = aucs.Mean(scorer.pool()))
    metrics.own_figures.push_back({.key = "auc", .name = "AUC", .value = auc});
  return metrics;
}

Metrics ScoreEmbeddings(GraphScorer& scorer) {
  Examples train(scorer, graph::Population::Of({graph::Part::kTrain, graph::Part::kSpare}));
  Examples test(scorer, graph::Population::Of({graph::Part::kTest}));
  Standardise(train.vectors.view(), test.vectors.view());
  const size_t classes = scorer.graph().schema().classes.size();
  const bool multi_label = scorer.graph().summary().most_labels > 1;
  const nn::LinearWeights layer = Fit(train, classes, multi_label, scorer.pool());
  MatrixBuffer logit_buffer;
  const Matrix logits = nn::Sized(logit_buffer, test.vectors.view().rows, classes);
  layer.Forward(test.vectors.view(), false, logits);

  std::vector<NodeResult> results;
  std::vector<float> logit_gradients(classes);
  std::vector<table::Key> order(classes);
  for (size_t i = 0; i < logits.rows; ++i) {
    const std::span<const table::Key> labels = test.data.labels.IdsOf(i);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + std::ssize(labels), {},
                              [&](table::Key c) { return std::pair(-logits[i][c], c); });
    const double loss = nn::LabelLoss(multi_label, {logits[i], classes}, labels, logit_gradients);
    results.push_back(NodeResult::Of(loss, std::span(order).first(labels.size()), labels));
  }
  return SummariseNodes(results);
}

}  // namespace rowmill::eval
