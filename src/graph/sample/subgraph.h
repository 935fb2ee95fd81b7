// Samples the neighbourhoods of some nodes, hop by hop.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"
#include "graph/graph.h"
#include "table/keys/deduplicator.h"

namespace rowmill::graph {

// Some seeds with their neighbourhood. Each node is there once, and its neighbours are sampled
// once, on the hop after the one that found it. The nodes within h hops are therefore a prefix of
// `nodes`, and their edges a prefix of the edges.
//
// Seeds may have times. Each then reaches only along the edges up to its own, so a node is there
// once for each time at which it is reached.
struct Subgraph {
  Buffer<table::Key> nodes;
  Buffer<double> until;  // For each node, if the seeds have times.
  // hop_ends[h] nodes lie within h hops. hop_ends[0] counts the distinct seeds.
  std::vector<uint32_t> hop_ends;
  Buffer<uint32_t> seeds;  // Each seed's place in `nodes`.

  // Node i's edges are [offsets[i], offsets[i + 1]). The last hop's nodes have no entry.
  Buffer<uint32_t> offsets;
  Buffer<uint32_t> degrees;    // How many edges each had to choose from.
  Buffer<uint32_t> positions;  // Each edge's far end, as a place in `nodes`.
  Buffer<float> weights;       // These two may be empty, as in Neighbours.
  Buffer<Relation> relations;
  // For layer-wise hops: the inverse of each edge's chance to be here. Else empty.
  Buffer<float> importance;
};

// A hop that goes by weight, as a layer-wise one does, never takes an edge of weight 0.
struct Hop {
  NeighbourQuery query;
  // If not 0, the hop is layer-wise: among the neighbours that the query finds, it draws this many
  // times, each node by the weight of the edges that lead to it, and keeps the edges to the nodes
  // drawn or known before. Sums over them, times their importance, are unbiased.
  uint32_t layer_size = 0;
  // If false, each edge gets a node of its own. That is quicker for a last hop whose nodes are only
  // read. A layer-wise hop must merge.
  bool merges_repeats = true;
};

// Keeps its scratch space between calls.
class SubgraphSampler {
 public:
  struct Seeds {
    std::span<const table::Key> nodes;
    // A node's sample depends on this and on its key, so not on the other seeds.
    Random random;
    std::span<const double> times;  // Of all groups' nodes, or of none.
  };

  // Makes one subgraph for each group of seeds, with one call to the graph for each hop.
  void Sample(const Graph& graph, std::span<const Hop> hops, std::span<const Seeds> groups,
              std::span<Subgraph> out);

 private:
  // Adds the neighbours found for the frontier's nodes from `first` on. Returns how many those
  // were.
  size_t AddHop(const Hop& hop, size_t first, Random random, Subgraph& graph);
  // Makes the graph's nodes distinct, and sets places_ to where each has gone.
  void MergeRepeats(Subgraph& graph);
  void Thin(uint32_t layer_size, Random random, Subgraph& graph);

  Buffer<table::Key> frontier_;
  Buffer<uint64_t> draws_;
  Buffer<double> until_;
  Neighbours found_;
  table::Deduplicator deduplicator_;
  Buffer<table::Key> keys_;
  Buffer<uint32_t> places_;
};

}  // namespace rowmill::graph
