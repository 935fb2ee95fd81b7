#include "eval/node_metrics.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/elementwise.h"
#include "kernels/update.h"
#include "table/optimizer.h"

namespace rowmill {
namespace {

// One node's result. They are summed in order, so the total does not depend on who computed them.
struct Outcome {
  double loss = 0;
  uint32_t right = 0;
  uint32_t predicted = 0;
  uint32_t actual = 0;
  uint32_t exact = 0;

  static Outcome Of(double loss, std::span<const Key> predicted, std::span<const Key> labels) {
    const auto right = std::ranges::count_if(
        predicted, [&](Key c) { return std::ranges::binary_search(labels, c); });
    return {loss, static_cast<uint32_t>(right), static_cast<uint32_t>(predicted.size()),
            static_cast<uint32_t>(labels.size()),
            std::cmp_equal(right, predicted.size()) && std::cmp_equal(right, labels.size())};
  }
};

class Tallies {
 public:
  void Add(const Outcome& outcome) {
    ++nodes_;
    loss_ += outcome.loss;
    losses_.push_back(static_cast<float>(outcome.loss));
    right_ += outcome.right;
    either_ += outcome.predicted + outcome.actual;
    exact_ += outcome.exact;
  }

  Metrics Summarise() const {
    const auto nodes = static_cast<double>(nodes_);
    Metrics metrics{.examples = nodes_, .loss = loss_ / nodes, .losses = losses_};
    metrics.own_figures = {{"accuracy", "accuracy", exact_ / nodes},
                           {"micro_f1", "micro-F1", 2 * right_ / either_},
                           {"logloss", "log-loss", metrics.loss}};
    return metrics;
  }

 private:
  uint64_t nodes_ = 0;
  double loss_ = 0;
  std::vector<float> losses_;
  double right_ = 0;
  double either_ = 0;
  double exact_ = 0;
};

struct Examples {
  MatrixBuffer vectors;
  NodeData data;

  Examples(GraphScorer& scorer, const Population& population) {
    constexpr uint64_t kMost = 20'000;
    const Buffer<Key> nodes = SomeNodes(scorer.graph(), population, kMost);
    scorer.graph().LookUp({.labels = true}, nodes, data);
    vectors.Resize(nodes.size(), scorer.model().EmbeddingWidth());
    for (size_t first = 0; first < nodes.size(); first += scorer.chunk()) {
      const size_t count = std::min(scorer.chunk(), nodes.size() - first);
      kernels::Copy(scorer.Embeddings(std::span(nodes).subspan(first, count)),
                    vectors.view().Rows(first, count));
    }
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

// The summed loss plus half the squared weights, by full-batch Adam. Returns the layer's table.
Matrix Fit(const Examples& train, size_t classes, bool multi_label, MatrixBuffer& storage) {
  constexpr uint64_t kSteps = 150;
  const ConstMatrix inputs = train.vectors.view();
  const Optimizer adam{.rule = kernels::Rule::kAdam,
                       .rate = 0.2,
                       .schedule = {Schedule::Shape::kCosine, 0, kSteps},
                       .epsilon = 1e-8};
  const Matrix rows = Zeroed(storage, inputs.cols + 1, classes + adam.StateWidth(classes));
  const Matrix weights = rows.Cols(0, classes);
  std::vector<uint32_t> all(rows.rows);
  std::iota(all.begin(), all.end(), 0);
  std::array<MatrixBuffer, 3> buffers;
  const Matrix logits = Sized(buffers[0], inputs.rows, classes);
  const Matrix logit_gradients = Sized(buffers[1], inputs.rows, classes);
  const Matrix gradient = Sized(buffers[2], weights.rows, classes);
  DenseLayer layer;
  for (uint64_t step = 1; step <= kSteps; ++step) {
    layer.Pack(weights, kernels::Precision::kFp32, false);
    layer.Forward(inputs, false, logits);
    for (size_t i = 0; i < inputs.rows; ++i)
      LabelLoss(multi_label, {logits[i], classes}, train.data.labels.IdsOf(i),
                {logit_gradients[i], classes});
    layer.Backward(inputs, logit_gradients, gradient, {});
    kernels::Add(weights, gradient.Rows(0, inputs.cols));
    kernels::Apply(adam.At(step, classes), gradient, all.data(), rows);
  }
  return weights;
}

}  // namespace

std::vector<Key> PredictedClasses(bool multi_label, std::span<const float> logits) {
  if (!multi_label) return {static_cast<Key>(std::ranges::max_element(logits) - logits.begin())};
  std::vector<Key> classes;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] > 0) classes.push_back(i);
  }
  return classes;
}

// Buckets are hash ranges, so evenly spaced ranks are a fair sample.
Buffer<Key> SomeNodes(const Graph& graph, const Population& population, uint64_t limit) {
  const GlobalSampler global_sampler(graph, population);
  std::vector<Spot> spots(std::min(limit, global_sampler.size()));
  for (size_t i = 0; i < spots.size(); ++i)
    spots[i] = global_sampler.AtRank(
        static_cast<uint64_t>(__uint128_t{i} * global_sampler.size() / spots.size()));
  Buffer<Edge> picked;
  global_sampler.Pick(spots, picked);
  Buffer<Key> nodes(picked.size());
  std::ranges::transform(picked, nodes.begin(), &Edge::source);
  return nodes;
}

Metrics ScoreClassifier(GraphScorer& scorer, Part part, uint64_t limit) {
  const Buffer<Key> all = SomeNodes(scorer.graph(), Population::Of({part}), limit);
  const bool multi_label = scorer.model().multi_label;
  const auto compute = [&](uint64_t first, size_t count) {
    const std::span<const Key> nodes = std::span(all).subspan(first, count);
    NodeData data;
    scorer.graph().LookUp({.labels = true}, nodes, data);
    const ConstMatrix logits = scorer.Logits(nodes);
    std::vector<float> logit_gradients(logits.cols);
    std::string bytes;
    for (size_t i = 0; i < count; ++i) {
      const std::span row(logits[i], logits.cols);
      const Outcome outcome =
          Outcome::Of(LabelLoss(multi_label, row, data.labels.IdsOf(i), logit_gradients),
                      PredictedClasses(multi_label, row), data.labels.IdsOf(i));
      bytes.append(reinterpret_cast<const char*>(&outcome), sizeof outcome);
    }
    return bytes;
  };
  Tallies tallies;
  ShareOut(scorer.worker(), all.size(), scorer.chunk(), compute, [&](std::string_view bytes) {
    for (Outcome outcome; bytes.size() >= sizeof outcome; bytes.remove_prefix(sizeof outcome)) {
      std::memcpy(&outcome, bytes.data(), sizeof outcome);
      tallies.Add(outcome);
    }
  });
  return tallies.Summarise();
}

Metrics ScoreEmbeddings(GraphScorer& scorer) {
  Examples train(scorer, Population::Of({Part::kTrain, Part::kSpare}));
  Examples test(scorer, Population::Of({Part::kTest}));
  Standardise(train.vectors.view(), test.vectors.view());
  const size_t classes = scorer.graph().schema().classes.size();
  const bool multi_label = scorer.graph().summary().most_labels > 1;
  MatrixBuffer weights;
  MatrixBuffer logit_buffer;
  DenseLayer layer;
  layer.Pack(Fit(train, classes, multi_label, weights), kernels::Precision::kFp32, false);
  const Matrix logits = Sized(logit_buffer, test.vectors.view().rows, classes);
  layer.Forward(test.vectors.view(), false, logits);

  Tallies tallies;
  std::vector<float> logit_gradients(classes);
  std::vector<Key> order(classes);
  for (size_t i = 0; i < logits.rows; ++i) {
    const std::span<const Key> labels = test.data.labels.IdsOf(i);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + std::ssize(labels), {},
                              [&](Key c) { return std::pair(-logits[i][c], c); });
    tallies.Add(Outcome::Of(LabelLoss(multi_label, {logits[i], classes}, labels, logit_gradients),
                            std::span(order).first(labels.size()), labels));
  }
  return tallies.Summarise();
}

}  // namespace rowmill
