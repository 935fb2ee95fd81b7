// Sampling among all of a graph's nodes or edges.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"
#include "graph/graph.h"

namespace rowmill::graph {

// A population as a client sees it: the length of each bucket's stretch, and nothing else. Each
// draw chooses its own bucket, so samples are exact, and unordered, on any number of servers.
class GlobalSampler {
 public:
  // `graph` must outlive this.
  GlobalSampler(const Graph& graph, const Population& population);

  const Population& population() const { return population_; }
  double total() const { return ends_.back(); }
  // For a measure that counts.
  uint64_t size() const { return static_cast<uint64_t>(total()); }
  // The rank of a bucket's first member, for a measure that counts.
  uint64_t StartOf(uint32_t bucket) const {
    return bucket == 0 ? 0 : static_cast<uint64_t>(ends_[bucket - 1]);
  }

  // These throw an InputError if the population is empty.
  Spot AtRank(uint64_t rank) const { return At(static_cast<double>(rank)); }
  Spot Draw(Random& random) const { return At(random.Uniform() * total()); }

  void Pick(std::span<const Spot> spots, Buffer<Edge>& out) const {
    graph_.Pick(population_, spots, out);
  }
  // With replacement.
  Buffer<Edge> Sample(size_t count, Random random) const;
  // The nodes of ranks [first, first + count).
  Buffer<table::Key> Nodes(uint64_t first, size_t count) const;

 private:
  Spot At(double point) const;

  const Graph& graph_;
  Population population_;
  std::vector<double> lengths_;
  std::vector<double> ends_;
};

// A shuffle of [0, size) that needs no memory: a Feistel network, applied until it lands in range.
class Permutation {
 public:
  Permutation(uint64_t size, Random random);
  uint64_t operator()(uint64_t i) const;

 private:
  uint64_t size_;
  int half_bits_;
  Random random_;
};

struct NegativeQuery {
  uint32_t count = 1;
  // kNodes, kNodeWeights or kNoise.
  Population::Measure measure = Population::kNoise;
  // kAnyType draws nodes of each source's own type.
  int32_t type = kAnyType;
  // Leaves out the source and its out-neighbours. If 64 draws in a row meet only those, that place
  // stays empty.
  bool exclude_neighbours = false;
};

// Sets out.offsets and out.nodes. An unknown source has no type, and so gets none unless the query
// names one.
void SampleNegatives(const Graph& graph, const NegativeQuery& query,
                     std::span<const table::Key> sources, Random random, Neighbours& out);

}  // namespace rowmill::graph
