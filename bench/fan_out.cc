// Sampled edges a second, on the workload of peers/sampling.py.
// Usage: bench_fan_out EDGES

#include <fmt/core.h>

#include <array>

#include "graph/census.h"
#include "graph/graph_input.h"
#include "graph/subgraph.h"
#include "measure.h"

int main(int argc, char** argv) try {
  using namespace rowmill;
  if (argc != 2) throw InputError("usage: bench_fan_out EDGES");
  constexpr size_t kBatch = 512;
  const std::unique_ptr<GraphStore> graph = LoadGraph({.edges = {argv[1]}});
  const Census nodes(*graph, {});
  const Permutation order(nodes.size(), Random(0, Purpose::kShuffle));
  const std::array hops = {Hop{{NeighbourQuery::kWithoutReplacement, 25}},
                           Hop{{NeighbourQuery::kWithoutReplacement, 10}}};
  SubgraphSampler sampler;
  Subgraph sample;
  std::array<Spot, kBatch> spots;
  std::array<Key, kBatch> seeds{};
  Buffer<Edge> picked;
  uint64_t drawn = 0;
  uint64_t edges = 0;
  const double rate = BestRate([&] {
    for (Spot& spot : spots) spot = nodes.AtRank(order(drawn++ % nodes.size()));
    nodes.Pick(spots, picked);
    std::ranges::transform(picked, seeds.begin(), &Edge::source);
    const SubgraphSampler::Seeds group{seeds, Random(drawn, Purpose::kNeighbours)};
    sampler.Sample(*graph, hops, {&group, 1}, {&sample, 1});
    edges += sample.positions.size();
    return sample.positions.size();
  });
  fmt::print("{{\"edges_per_s\": {:.0f}, \"edges_per_batch\": {}}}\n", rate,
             edges * kBatch / drawn);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
