#include "graph/sample/global_sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace rowmill::graph {

GlobalSampler::GlobalSampler(const Graph& graph, const Population& population)
    : graph_(graph),
      population_(population),
      lengths_(graph.Measure(population)),
      ends_(table::kBuckets) {
  std::partial_sum(lengths_.begin(), lengths_.end(), ends_.begin());
}

Spot GlobalSampler::At(double point) const {
  if (total() == 0) {
    const auto& types =
        population_.of_edges() ? graph_.schema().edge_types : graph_.schema().node_types;
    throw InputError(
        "there are no {}{} to sample{}", population_.of_edges() ? "edges" : "nodes",
        population_.type == kAnyType || types.empty()
            ? ""
            : fmt::format(" of type '{}'", Printable(types[static_cast<size_t>(population_.type)])),
        population_.measure == Population::kNodes || population_.measure == Population::kEdges
            ? ""
            : ", or none with any weight");
  }
  // Rounding must not lead past the end of the line, or of a bucket.
  if (point >= total()) point = std::nextafter(total(), 0.0);
  // A binary search without branches, which could not be predicted.
  static_assert(std::has_single_bit(table::kBuckets));
  size_t bucket = 0;
  for (size_t half = table::kBuckets / 2; half != 0; half /= 2)
    bucket += half * static_cast<size_t>(ends_[bucket + half - 1] <= point);
  const double offset = point - (bucket == 0 ? 0 : ends_[bucket - 1]);
  return {bucket, offset < lengths_[bucket] ? offset : std::nextafter(lengths_[bucket], 0.0)};
}

Buffer<Edge> GlobalSampler::Sample(size_t count, Random random) const {
  if (count > Graph::kMaxResult)
    throw InputError("one request may give at most {} samples", FormatCount(Graph::kMaxResult));
  std::vector<Spot> spots(count);
  for (Spot& spot : spots) spot = Draw(random);
  Buffer<Edge> picked;
  Pick(spots, picked);
  return picked;
}

Buffer<table::Key> GlobalSampler::Nodes(uint64_t first, size_t count) const {
  std::vector<Spot> spots(count);
  for (size_t i = 0; i < count; ++i) spots[i] = AtRank(first + i);
  Buffer<Edge> picked;
  Pick(spots, picked);
  Buffer<table::Key> nodes(count);
  std::ranges::transform(picked, nodes.begin(), &Edge::source);
  return nodes;
}

Permutation::Permutation(uint64_t size, Random random)
    : size_(size),
      half_bits_(std::max(2, (static_cast<int>(std::bit_width(size)) + 1) / 2)),
      random_(random) {}

uint64_t Permutation::operator()(uint64_t i) const {
  constexpr uint64_t kRounds = 6;
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  do {
    uint64_t left = i >> half_bits_;
    uint64_t right = i & mask;
    for (uint64_t round = 0; round < kRounds; ++round)
      left = std::exchange(right, left ^ (random_.At(right * kRounds + round) & mask));
    i = left << half_bits_ | right;
  } while (i >= size_);
  return i;
}

void SampleNegatives(const Graph& graph, const NegativeQuery& query,
                     std::span<const table::Key> sources, Random random, Neighbours& out) {
  constexpr int kTries = 64;
  if (sources.size() * query.count > Graph::kMaxResult)
    throw InputError("one request may give at most {} negatives", FormatCount(Graph::kMaxResult));
  NodeData data;
  graph.LookUp({.types = true}, sources, data);
  std::map<int32_t, std::vector<size_t>> places_by_type;
  std::vector<std::optional<table::Key>> negatives(sources.size() * query.count);
  for (size_t place = 0; place < negatives.size(); ++place) {
    const int32_t type = query.type != kAnyType ? query.type : data.types[place / query.count];
    if (type != kNoType) places_by_type[type].push_back(place);
  }

  for (auto& [type, places] : places_by_type) {
    const GlobalSampler global_sampler(graph, {query.measure, type});
    for (int attempt = 0; attempt < kTries && !places.empty(); ++attempt) {
      Buffer<Edge> pairs =
          global_sampler.Sample(places.size(), Random(random.Next(), Purpose::kNegatives));
      for (size_t i = 0; i < places.size(); ++i)
        pairs[i] = {sources[places[i] / query.count], pairs[i].source};
      EdgeData found;
      if (query.exclude_neighbours) graph.FindEdges({}, pairs, found);
      for (size_t i = 0; i < places.size(); ++i) {
        if (!query.exclude_neighbours ||
            (found.types[i] == kNoType && pairs[i].source != pairs[i].target))
          negatives[places[i]] = pairs[i].target;
      }
      std::erase_if(places, [&](size_t place) { return negatives[place].has_value(); });
    }
  }

  out = {.offsets = Buffer<uint32_t>(sources.size() + 1, 0)};
  for (size_t place = 0; place < negatives.size(); ++place) {
    if (const std::optional<table::Key>& negative = negatives[place])
      out.nodes.push_back(*negative);
    out.offsets[place / query.count + 1] = static_cast<uint32_t>(out.nodes.size());
  }
}

}  // namespace rowmill::graph
