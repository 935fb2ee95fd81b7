#include "train/graph/picture.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/math.h"
#include "base/text.h"
#include "eval/node_metrics.h"
#include "nn/dense_math.h"

namespace rowmill::train {
namespace {

constexpr size_t kNodes = 1000;
constexpr size_t kColours = 9;

struct Link {
  size_t from;
  size_t to;
  float strength;
};

// Links each point to its nearest neighbours by cosine. A nearer one pulls harder, and the
// strengths add up to 1.
std::vector<Link> NearestLinks(ConstMatrix vectors) {
  const size_t nearest = std::min<size_t>(15, vectors.rows - 1);
  MatrixBuffer buffer;
  const Matrix dots = nn::Zeroed(buffer, vectors.rows, vectors.rows);
  nn::AddProductWithTransposed(vectors, vectors, dots);
  std::vector<Link> links;
  std::vector<std::pair<float, size_t>> others;
  const auto total = static_cast<float>(vectors.rows * nearest * (nearest + 1)) / 2;
  for (size_t i = 0; i < dots.rows; ++i) {
    others.clear();
    for (size_t j = 0; j < dots.rows; ++j) {
      const float cosine = dots[i][j] / std::sqrt(dots[j][j]);
      if (j != i) others.emplace_back(std::isfinite(cosine) ? -cosine : 0, j);
    }
    std::ranges::partial_sort(others, others.begin() + static_cast<ptrdiff_t>(nearest));
    for (size_t k = 0; k < nearest; ++k)
      links.push_back(
          {.from = i, .to = others[k].second, .strength = static_cast<float>(nearest - k) / total});
  }
  return links;
}

using Axes = std::array<std::vector<float>, 2>;
constexpr size_t kPointsAtOnce = 16;

// Sets how hard all the points push each of those from `first` on, and how close they are to it.
void Repel(const Axes& places, size_t first, Axes& pushes, std::span<float> closeness) {
  const size_t count = std::min(kPointsAtOnce, closeness.size() - first);
  // Arrays of a fixed size, which the compiler keeps in vectors.
  using Block = std::array<float, kPointsAtOnce>;
  std::array<Block, 2> own{};
  std::array<Block, 2> push{};
  Block close{};
  for (size_t axis = 0; axis < 2; ++axis)
    std::copy_n(&places[axis][first], count, own[axis].data());
  for (size_t j = 0; j < closeness.size(); ++j) {
    const float from_x = places[0][j];
    const float from_y = places[1][j];
#pragma GCC unroll 1
    for (size_t i = 0; i < kPointsAtOnce; ++i) {
      const float dx = own[0][i] - from_x;
      const float dy = own[1][i] - from_y;
      const float near = 1 / (1 + dx * dx + dy * dy);
      close[i] += near;
      push[0][i] += near * near * dx;
      push[1][i] += near * near * dy;
    }
  }
  for (size_t axis = 0; axis < 2; ++axis)
    std::copy_n(push[axis].data(), count, &pushes[axis][first]);
  std::copy_n(close.data(), count, &closeness[first]);
}

// t-SNE, with every pair's repulsion.
std::vector<eval::Point> LayOut(ConstMatrix vectors, ThreadPool& pool) {
  constexpr int kSteps = 240;
  constexpr int kExaggeratedSteps = 80;
  const size_t count = vectors.rows;
  const std::vector<Link> links = NearestLinks(vectors);
  const Axes zeros = {std::vector<float>(count), std::vector<float>(count)};
  Axes places = zeros;
  Axes speeds = zeros;
  Random random(0, Purpose::kGenerate);
  for (std::vector<float>& axis : places)
    std::ranges::generate(axis, [&] { return static_cast<float>(random.Normal() / 100); });
  const std::vector<float>& x = places[0];
  const std::vector<float>& y = places[1];
  for (int step = 0; step < kSteps && count > 2; ++step) {
    Axes pushes = zeros;
    std::vector<float> closeness(count);
    pool.ForEach("repel points", DivideUp(count, kPointsAtOnce),
                 [&](size_t block) { Repel(places, block * kPointsAtOnce, pushes, closeness); });
    float total = 0;
    for (const float near : closeness) total += near - 1;
    const float exaggeration = step < kExaggeratedSteps ? 6 : 1;
    const float rate = 0.6F * static_cast<float>(count) / exaggeration;
    for (size_t axis = 0; axis < 2; ++axis) {
      for (size_t i = 0; i < count; ++i)
        speeds[axis][i] = 0.8F * speeds[axis][i] + rate * pushes[axis][i] / std::max(total, 1e-6F);
    }
    for (const auto& [from, to, strength] : links) {
      const std::array apart = {x[from] - x[to], y[from] - y[to]};
      const float pull =
          rate * exaggeration * strength / 2 / (1 + apart[0] * apart[0] + apart[1] * apart[1]);
      for (size_t axis = 0; axis < 2; ++axis) {
        speeds[axis][from] -= pull * apart[axis];
        speeds[axis][to] += pull * apart[axis];
      }
    }
    for (size_t axis = 0; axis < 2; ++axis)
      std::ranges::transform(places[axis], speeds[axis], places[axis].begin(), std::plus());
  }
  std::vector<eval::Point> points(count);
  for (size_t i = 0; i < count; ++i) points[i] = {x[i], y[i]};
  return points;
}

// The end of a long name, such as an IRI's, says the most.
std::string Shortened(const std::string& name) {
  constexpr size_t kLongest = 19;
  size_t first = name.size() - std::min(name.size(), kLongest);
  while (first < name.size() && (name[first] & 0xc0) == 0x80) ++first;
  return Printable((first == 0 ? "" : "…") + name.substr(first));
}

}  // namespace

std::vector<Series> PictureOfEmbeddings(eval::GraphScorer& scorer) {
  const graph::Graph& graph = scorer.graph();
  const graph::GraphSchema& schema = graph.schema();
  Buffer<table::Key> nodes =
      eval::SomeNodes(graph,
                      graph::Population::Of({graph::Part::kTrain, graph::Part::kSpare,
                                             graph::Part::kValid, graph::Part::kTest}),
                      kNodes);
  const bool labelled = !nodes.empty();
  if (!labelled) nodes = eval::SomeNodes(graph, {}, kNodes);
  graph::NodeData data;
  graph.LookUp({.types = true, .labels = true}, nodes, data);
  const std::vector<eval::Point> points = LayOut(scorer.Embeddings(nodes), scorer.pool());

  std::map<std::string, std::vector<eval::Point>> groups;
  for (size_t i = 0; i < nodes.size(); ++i) {
    groups[labelled && !schema.has_amounts() ? schema.classes[data.labels.IdsOf(i)[0]]
           : schema.node_types.empty()       ? ""
                                       : schema.node_types[static_cast<size_t>(data.types[i])]]
        .push_back(points[i]);
  }
  std::vector<Series> series;
  series.reserve(groups.size());
  for (auto& [name, members] : groups)
    series.push_back({.name = Shortened(name), .points = std::move(members)});
  std::ranges::stable_sort(series, std::greater(),
                           [](const Series& group) { return group.points.size(); });
  for (size_t i = 0; i < series.size(); ++i) {
    series[i].style = i < kColours ? fmt::format("c{}", i) : "rest";
    if (i >= kColours) series[i].name = i == kColours ? "others" : "";
  }
  return series;
}

}  // namespace rowmill::train
