#include "graph/sample/subgraph.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "base/hash.h"
#include "base/math.h"
#include "base/text.h"
#include "kernels/sparse/rows.h"

namespace rowmill::graph {
namespace {

template <class T>
void Append(const Buffer<T>& from, size_t begin, size_t end, Buffer<T>& to) {
  if (!from.empty()) AppendAll({from.data() + begin, end - begin}, to);
}

// Removes the edges of weight 0, which a query for all neighbours includes.
void DropWeightless(Neighbours& found) {
  if (found.weights.empty()) return;
  uint32_t kept = 0;
  for (size_t node = 0, edge = 0; node + 1 < found.offsets.size(); ++node) {
    for (; edge < found.offsets[node + 1]; ++edge) {
      if (found.weights[edge] == 0) continue;
      found.nodes[kept] = found.nodes[edge];
      found.weights[kept] = found.weights[edge];
      if (!found.relations.empty()) found.relations[kept] = found.relations[edge];
      ++kept;
    }
    found.offsets[node + 1] = kept;
  }
  found.nodes.resize(kept);
  found.weights.resize(kept);
  if (!found.relations.empty()) found.relations.resize(kept);
}

}  // namespace

void SubgraphSampler::Sample(const Graph& graph, std::span<const Hop> hops,
                             std::span<const Seeds> groups, std::span<Subgraph> out) {
  for (size_t g = 0; g < groups.size(); ++g) {
    Subgraph& subgraph = out[g];
    subgraph.nodes.assign(groups[g].nodes.begin(), groups[g].nodes.end());
    subgraph.until.assign(groups[g].times.begin(), groups[g].times.end());
    MergeRepeats(subgraph);
    subgraph.seeds = places_;
    subgraph.hop_ends = {static_cast<uint32_t>(subgraph.nodes.size())};
    subgraph.offsets.assign(1, 0);
    for (Buffer<uint32_t>* list : {&subgraph.degrees, &subgraph.positions, &subgraph.relations})
      list->clear();
    subgraph.weights.clear();
    subgraph.importance.clear();
  }
  for (const Hop& hop : hops) {
    frontier_.clear();
    draws_.clear();
    until_.clear();
    for (size_t g = 0; g < groups.size(); ++g) {
      Append(out[g].nodes, out[g].degrees.size(), out[g].nodes.size(), frontier_);
      Append(out[g].until, out[g].degrees.size(), out[g].nodes.size(), until_);
      const size_t first = draws_.size();
      draws_.resize(frontier_.size());
      for (size_t i = first; i < draws_.size(); ++i) draws_[i] = groups[g].random.At(frontier_[i]);
    }
    graph.FindNeighboursUntil(hop.query, frontier_, draws_, until_, found_);
    if (hop.query.by_weight || hop.layer_size != 0) DropWeightless(found_);
    for (size_t g = 0, first = 0; g < groups.size(); ++g)
      first += AddHop(hop, first, groups[g].random, out[g]);
  }
}

size_t SubgraphSampler::AddHop(const Hop& hop, size_t first, Random random, Subgraph& graph) {
  const size_t count = graph.nodes.size() - graph.degrees.size();
  const size_t begin = found_.offsets[first];
  const size_t end = found_.offsets[first + count];
  const size_t edges_before = graph.positions.size();
  if (edges_before + end - begin > Graph::kMaxResult)
    throw InputError("a sample may have at most {} edges", FormatCount(Graph::kMaxResult));
  for (size_t i = first; i < first + count; ++i)
    graph.offsets.emplace_back() =
        static_cast<uint32_t>(edges_before + found_.offsets[i + 1] - begin);
  Append(found_.degrees, first, first + count, graph.degrees);
  Append(found_.weights, begin, end, graph.weights);
  // Hops may differ in direction, and so in whether they have relations.
  if (!found_.relations.empty()) graph.relations.resize(edges_before, 0);
  Append(found_.relations, begin, end, graph.relations);
  if (!graph.relations.empty()) graph.relations.resize(edges_before + end - begin, 0);

  const size_t known = graph.nodes.size();
  Append(found_.nodes, begin, end, graph.nodes);
  for (size_t i = first; i < first + count && !until_.empty(); ++i)
    graph.until.insert(graph.until.end(), found_.offsets[i + 1] - found_.offsets[i], until_[i]);
  if (hop.merges_repeats) {
    MergeRepeats(graph);  // The known nodes come first, and so keep their places.
    Append(places_, known, places_.size(), graph.positions);
  } else {
    graph.positions.resize(edges_before + end - begin);
    std::iota(graph.positions.end() - static_cast<ptrdiff_t>(end - begin), graph.positions.end(),
              static_cast<uint32_t>(known));
  }

  if (hop.layer_size != 0) {
    graph.importance.resize(edges_before, 1);
    Thin(hop.layer_size, Random(random.At(graph.hop_ends.size()), Purpose::kLayer), graph);
  }
  if (!graph.importance.empty()) graph.importance.resize(graph.positions.size(), 1);
  graph.hop_ends.push_back(static_cast<uint32_t>(graph.nodes.size()));
  return count;
}

void SubgraphSampler::MergeRepeats(Subgraph& graph) {
  keys_.swap(graph.nodes);
  places_.resize(keys_.size());
  if (graph.until.empty()) return deduplicator_.Run(keys_, places_.data(), graph.nodes);
  Buffer<table::Key> timed(keys_.size());
  for (size_t i = 0; i < timed.size(); ++i)
    timed[i] = Mix(keys_[i]) + Mix(Mix(std::bit_cast<uint64_t>(graph.until[i])) + 1);
  deduplicator_.Run(timed, places_.data(), graph.nodes);
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    graph.nodes[i] = keys_[deduplicator_.occurrences()[i]];
    graph.until[i] = graph.until[deduplicator_.occurrences()[i]];
  }
  graph.until.resize(graph.nodes.size());
}

void SubgraphSampler::Thin(uint32_t layer_size, Random random, Subgraph& graph) {
  const size_t known = graph.hop_ends.back();
  const size_t first_edge = graph.importance.size();
  std::vector<double> weights(graph.nodes.size() - known);
  for (size_t edge = first_edge; edge < graph.positions.size(); ++edge) {
    if (graph.positions[edge] >= known)
      weights[graph.positions[edge] - known] += graph.weights.empty() ? 1 : graph.weights[edge];
  }
  if (weights.size() <= layer_size) return;  // There is room for all.
  std::vector<double> sums(weights.size());
  std::partial_sum(weights.begin(), weights.end(), sums.begin());

  places_.assign(weights.size(), kernels::kNoRow);
  keys_.assign(graph.nodes.begin(), graph.nodes.begin() + static_cast<ptrdiff_t>(known));
  const Buffer<double> until = graph.until;
  graph.until.resize(std::min(until.size(), known));
  for (uint32_t draw = 0; draw < layer_size; ++draw) {
    const auto drawn = static_cast<size_t>(
        std::upper_bound(sums.begin(), sums.end() - 1, random.Uniform() * sums.back()) -
        sums.begin());
    if (places_[drawn] != kernels::kNoRow) continue;
    places_[drawn] = static_cast<uint32_t>(keys_.size());
    keys_.push_back(graph.nodes[known + drawn]);
    if (!until.empty()) graph.until.push_back(until[known + drawn]);
  }
  graph.nodes.swap(keys_);

  size_t kept = first_edge;
  const size_t hops = graph.hop_ends.size();
  for (size_t node = hops == 1 ? 0 : graph.hop_ends[hops - 2], edge = first_edge; node < known;
       ++node) {
    for (; edge < graph.offsets[node + 1]; ++edge) {
      const uint32_t far = graph.positions[edge];
      if (far >= known && places_[far - known] == kernels::kNoRow) continue;
      const double chance =
          far < known ? 1 : 1 - Power(1 - weights[far - known] / sums.back(), layer_size);
      graph.importance.push_back(static_cast<float>(1 / std::max(chance, 1e-15)));
      graph.positions[kept] = far < known ? far : places_[far - known];
      if (!graph.weights.empty()) graph.weights[kept] = graph.weights[edge];
      if (!graph.relations.empty()) graph.relations[kept] = graph.relations[edge];
      ++kept;
    }
    graph.offsets[node + 1] = static_cast<uint32_t>(kept);
  }
  graph.positions.resize(kept);
  graph.weights.resize(std::min(graph.weights.size(), kept));
  graph.relations.resize(std::min(graph.relations.size(), kept));
}

}  // namespace rowmill::graph
