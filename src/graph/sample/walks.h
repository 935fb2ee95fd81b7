// Samples random walks, and the skip-gram pairs in them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace rowmill::graph {

struct WalkQuery {
  static constexpr double kMaxBias = 100;

  uint32_t length = 40;  // In nodes, the start included.
  Direction direction = Direction::kOut;
  bool by_weight = true;
  // node2vec's biases, from 1 / kMaxBias to kMaxBias. After going from t to v, an edge to x counts
  // 1 / p times if x is t, once if t has an edge to x, and 1 / q times otherwise.
  double p = 1;
  double q = 1;
  // The edge types that each step may take, repeated as often as needed. Empty for all.
  std::vector<std::vector<uint32_t>> metapath;
};

// A walk stops at a dead end, so every step is a real edge.
struct Walks {
  size_t stride = 0;
  Buffer<table::Key> nodes;
  Buffer<uint32_t> lengths;

  std::span<const table::Key> operator[](size_t walk) const {
    return {nodes.data() + walk * stride, lengths[walk]};
  }
};

// Walk i depends on starts[i] and draws[i] alone. All walks take each step together.
void Walk(const Graph& graph, const WalkQuery& query, std::span<const table::Key> starts,
          std::span<const uint64_t> draws, Walks& out);

// Calls visit(place) for each skip-gram context of the node at `centre`, in a walk of `length`.
template <class Visit>
void ForEachContext(size_t length, size_t centre, size_t window, const Visit& visit) {
  for (size_t place = centre - std::min(centre, window);
       place < std::min(length, centre + window + 1); ++place) {
    if (place != centre) visit(place);
  }
}

// Each centre as a source, with each of its contexts as a target.
Buffer<Edge> SkipGramPairs(const Walks& walks, size_t window);

}  // namespace rowmill::graph
