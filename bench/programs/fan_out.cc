// Sampled edges a second, on the workload of peers/sampling.py.
// Usage: bench_fan_out EDGES

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "base/os/machine.h"
#include "graph/load/graph_input.h"
#include "graph/sample/global_sampler.h"
#include "graph/sample/subgraph.h"
#include "measure.h"

namespace rowmill {
namespace {

constexpr size_t kBatch = 512;

// Samples around each node in turn, in a shuffled order.
class Batches {
 public:
  explicit Batches(const graph::Graph& graph)
      : graph_(graph), nodes_(graph, {}), order_(nodes_.size(), Random(0, Purpose::kShuffle)) {}

  const graph::Subgraph& Next() {
    for (graph::Spot& spot : spots_) spot = nodes_.AtRank(order_(drawn_++ % nodes_.size()));
    nodes_.Pick(spots_, picked_);
    std::ranges::transform(picked_, seeds_.begin(), &graph::Edge::source);
    const graph::SubgraphSampler::Seeds group{seeds_, Random(drawn_, Purpose::kNeighbours)};
    sampler_.Sample(graph_, hops_, {&group, 1}, {&sample_, 1});
    edges_ += sample_.positions.size();
    return sample_;
  }

  uint64_t edges_per_batch() const { return edges_ * kBatch / drawn_; }

 private:
  const graph::Graph& graph_;
  const graph::GlobalSampler nodes_;
  const graph::Permutation order_;
  const std::array<graph::Hop, 2> hops_ = {
      graph::Hop{{graph::NeighbourQuery::kWithoutReplacement, 25}},
      graph::Hop{{graph::NeighbourQuery::kWithoutReplacement, 10}}};
  graph::SubgraphSampler sampler_;
  graph::Subgraph sample_;
  std::array<graph::Spot, kBatch> spots_;
  std::array<table::Key, kBatch> seeds_{};
  Buffer<graph::Edge> picked_;
  uint64_t drawn_ = 0;
  uint64_t edges_ = 0;
};

void Touch(const Buffer<uint32_t>& array, const Buffer<uint32_t>& places, Buffer<uint32_t>& out) {
  constexpr size_t kAhead = 256;
  out.resize(places.size());
  for (size_t i = 0; i < places.size(); ++i) {
    if (i + kAhead < places.size()) Prefetch(&array[places[i + kAhead]]);
    out[i] = array[places[i]];
  }
}

// The samples' traffic and nothing else: it reads each node's offset and each chosen neighbour
// from plain arrays, and is told their places. Node ids must be small integers.
double Limit(const graph::Graph& graph, Batches& batches) {
  const graph::GlobalSampler global_sampler(graph, {});
  Buffer<table::Key> ids(std::ranges::max(global_sampler.Nodes(0, global_sampler.size())) + 1);
  std::iota(ids.begin(), ids.end(), 0);
  graph::Neighbours all;
  graph.FindNeighbours({}, ids, {}, all);
  Buffer<uint32_t> neighbours(all.nodes.size());
  std::ranges::copy(all.nodes, neighbours.begin());

  struct Places {
    Buffer<uint32_t> nodes;
    Buffer<uint32_t> edges;
  };
  std::vector<Places> recorded(256);  // Too many for the cache to remember.
  for (auto& [nodes, edges] : recorded) {
    const graph::Subgraph& sample = batches.Next();
    for (size_t i = 0; i < sample.degrees.size(); ++i) {
      const table::Key node = nodes.emplace_back() = static_cast<uint32_t>(sample.nodes[i]);
      for (size_t edge = sample.offsets[i]; edge < sample.offsets[i + 1]; ++edge) {
        const uint32_t* found = std::lower_bound(neighbours.data() + all.offsets[node],
                                                 neighbours.data() + all.offsets[node + 1],
                                                 sample.nodes[sample.positions[edge]]);
        edges.emplace_back() = static_cast<uint32_t>(found - neighbours.data());
      }
    }
  }
  Buffer<uint32_t> out;
  size_t steps = 0;
  return BestRate([&] {
    const auto& [nodes, edges] = recorded[steps++ % recorded.size()];
    Touch(all.offsets, nodes, out);
    Touch(neighbours, edges, out);
    return out.size();
  });
}

}  // namespace
}  // namespace rowmill

int main(int argc, char** argv) try {
  using namespace rowmill;
  if (argc != 2) throw InputError("usage: bench_fan_out EDGES");
  const std::unique_ptr<graph::GraphStore> graph = graph::LoadGraph({.edges = {argv[1]}});
  Batches batches(*graph);
  const double rate = BestRate([&] { return batches.Next().positions.size(); });
  const uint64_t peak = PeakMemoryBytes();
  const double limit = Limit(*graph, batches);
  fmt::print(
      "{{\"edges_per_s\": {:.0f}, \"edges_per_batch\": {}, \"limit\": {:.0f}, "
      "\"peak_memory_bytes\": {}}}\n",
      rate, batches.edges_per_batch(), limit, peak);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
