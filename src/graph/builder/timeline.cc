#include "graph/builder/timeline.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "base/sorting.h"
#include "base/text.h"

namespace rowmill::graph {
namespace {

constexpr size_t kSampledEdges = 1 << 20;

// Where the latest tenth begins. Equal times stay on one side.
double BeginOfLatest(std::vector<double> times, const std::string& file, const char* what) {
  std::ranges::sort(times);
  const auto second = std::ranges::upper_bound(times, times.front());
  if (second == times.end()) {
    throw InputError("{}: all {} at one time, so they cannot be split by it. Leave --time out",
                     file, what);
  }
  return std::max(*second, times[times.size() * 9 / 10]);
}

}  // namespace

void Timeline::AddEdge(table::Key source, table::Key target, std::string_view type, double time) {
  const TimedEdge edge{
      .source = source, .target = target, .type = table::IdOf(type).key, .time = time};
  ++edges_;
  if (sample_.size() < kSampledEdges) {
    sample_.push_back(edge);
  } else if (const uint64_t place = Random(0, Purpose::kHoldOut).At(edges_) % edges_;
             place < kSampledEdges) {
    sample_[place] = edge;
  }
  if (!may_classify_) return;
  for (const table::Key end : {source, target}) {
    std::optional<double>& first = nodes_[end].time;
    first = std::min(first.value_or(time), time);
  }
}

void Timeline::SetTime(table::Key node, double time) {
  if (may_classify_) nodes_[node].time = time;
}

void Timeline::AddLabel(table::Key node) {
  if (may_classify_) has_labels_ = nodes_[node].has_label = true;
}

void Timeline::SetPart(table::Key node, Part part) {
  has_split_ = true;
  if (may_classify_ && part != Part::kNone) nodes_[node].part = part;
}

std::optional<Timeline::Future> Timeline::FindFuture(bool may_choose,
                                                     const std::string& file) const {
  if (has_labels_ && has_split_) return FutureOfSplit(file);
  std::vector<double> times;
  for (const auto& [key, node] : nodes_) {
    if (node.has_label && node.time) times.push_back(*node.time);
  }
  for (size_t i = 0; i < sample_.size() && !has_labels_; ++i) times.push_back(sample_[i].time);
  if (!may_choose || times.empty()) return std::nullopt;
  Future future{
      .begin = BeginOfLatest(times, file, has_labels_ ? "labelled nodes appear" : "the edges are")};
  for (const auto& [key, node] : nodes_) {
    if (node.has_label && node.time >= future.begin) future.nodes.insert(key);
  }
  return future;
}

std::optional<Timeline::Future> Timeline::FutureOfSplit(const std::string& file) const {
  Future future{.begin = HUGE_VAL, .is_given = true};
  for (const auto& [key, node] : nodes_) {
    if (node.part != Part::kValid && node.part != Part::kTest) continue;
    future.nodes.insert(key);
    future.begin = std::min(future.begin, node.time.value_or(HUGE_VAL));
  }
  uint64_t trained = 0;
  uint64_t late = 0;
  for (const auto& [key, node] : nodes_) {
    trained += node.part == Part::kTrain ? 1 : 0;
    late += node.part == Part::kTrain && node.time > future.begin ? 1 : 0;
  }
  if (late * 2 > trained) {
    throw InputError(
        "{}: the split is not by time: {} of the {} train nodes appear after a val "
        "or test node does. Leave out the split, or --time",
        file, FormatCount(late), FormatCount(trained));
  }
  return future.nodes.empty() ? std::nullopt : std::optional(future);
}

std::vector<Edge> Timeline::EdgesFrom(double begin, const GraphSchema& schema) const {
  std::unordered_map<table::Key, int64_t> types;
  for (const std::string& name : schema.edge_types)
    types.emplace(table::IdOf(name).key, types.size());
  std::vector<Edge> edges;
  for (const TimedEdge& edge : sample_) {
    if (edge.time >= begin)
      edges.push_back({.source = edge.source, .target = edge.target, .type = types[edge.type]});
  }
  SortDistinct(edges);
  return edges;
}

}  // namespace rowmill::graph
