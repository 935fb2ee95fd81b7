// A batch of sampled subgraphs, pairs or triples.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/sample/subgraph.h"
#include "nn/sampled_batch.h"

namespace rowmill::nn {

// Lists of places with factors, as kernels::Bags reads them.
struct WeightedLists {
  Buffer<uint32_t> offsets;
  Buffer<uint32_t> positions;
  Buffer<float> factors;

  void Clear() {
    offsets.assign(1, 0);
    positions.clear();
    factors.clear();
  }
  void Add(uint32_t position, float factor) {
    positions.emplace_back() = position;
    factors.emplace_back() = factor;
  }
  // Makes room for `count` more entries, and returns the first one's place.
  size_t Extend(size_t count) {
    const size_t first = positions.size();
    positions.resize(first + count);
    factors.resize(first + count);
    return first;
  }
  void EndList() { offsets.emplace_back() = static_cast<uint32_t>(positions.size()); }
  size_t size() const { return offsets.size() - 1; }
  kernels::Bags bags() const { return {positions.data(), offsets.data(), factors.data()}; }
};

// One lane's examples. A lane is sampled and computed on its own, so its result does not depend on
// which others share its process.
struct GraphLane {
  // R-GCN's messages are grouped by relation, and then by the node that gets them.
  struct RelationRun {
    graph::Relation relation = 0;
    uint32_t begin = 0;  // Among the lists of messages.
    uint32_t end = 0;
  };

  size_t examples = 0;
  // Decides all that is random in the lane.
  uint64_t stream = 0;

  // The nodes whose vectors the loss reads. For pairs they are the anchors, the true partners and
  // the false ones; for triples the heads, the tails and the false entities.
  Buffer<table::Key> nodes;
  size_t anchors = 0;
  // For each anchor, its partners, counted from the first node that is no anchor. See Contrast.
  WeightedLists pairs;

  // For a network, whose seeds are `nodes`.
  size_t first_node = 0;  // Of the subgraph's, in the batch's features.
  // What each node, or each of R-GCN's pairs of a relation and a node, gets from which.
  WeightedLists messages;
  // If the model SumsFeaturesEarly: the first round's sums.
  MatrixBuffer summed_buffer;
  ConstMatrix summed;
  std::vector<RelationRun> runs;
  Buffer<uint32_t> receivers;
};

struct GraphBatch : SampledBatch {
  std::vector<GraphLane> lanes;

  // For a network: a subgraph for each lane, and the features of their nodes, lane after lane.
  std::vector<graph::Subgraph> subgraphs;
  graph::NodeData node_data;
  ConstMatrix dense;
  // Node i pools the feature table's uses [offsets[i], offsets[i + 1]), counted over all lanes.
  Buffer<uint32_t> sparse_offsets;
  Buffer<float> sparse_factors;
  graph::NodeData seed_data;  // With the labels.

  // What the names in `tables` point into.
  graph::NodeData node_names;
};

}  // namespace rowmill::nn
