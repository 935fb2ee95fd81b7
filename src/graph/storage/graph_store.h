// Implements Graph in memory.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"
#include "graph/storage/adjacency.h"
#include "graph/storage/feature_column.h"
#include "graph/storage/node_index.h"

namespace rowmill::graph {

// The nodes of some buckets, with their edges and features. Rows are in order of bucket, then key.
struct GraphRows {
  GraphSchema schema;
  GraphSummary summary;

  NodeIndex index;
  NarrowArray keys;
  std::vector<uint32_t> bucket_starts;  // For all kBuckets, and one more.
  Adjacency out;
  std::optional<Adjacency> in;  // In a directed graph.

  // Each of these is empty unless the graph needs it.
  Buffer<uint16_t> types;
  Buffer<float> weights;
  Buffer<double> times;
  Buffer<Part> parts;
  FeatureColumn names;
  FeatureColumn labels;
  std::vector<FeatureColumn> node_features;
  std::vector<FeatureColumn> edge_features;

  // These are of the whole input, whichever buckets were kept.
  HeldOutEdges valid;
  HeldOutEdges test;
  std::unordered_set<table::Key> held_out_nodes;  // Those that the format keeps from training.

  uint32_t TypeOf(size_t row) const { return types.empty() ? 0 : types[row]; }
  // The sum of the edges' weights.
  double DegreeOf(size_t row, Direction direction) const;
};

// A graph, or some buckets of one, in this process's memory. It never changes.
class GraphStore final : public Graph {
 public:
  explicit GraphStore(GraphRows rows, std::unique_ptr<GraphStore> for_training = nullptr)
      : rows_(std::move(rows)), for_training_(std::move(for_training)) {}

  const GraphSchema& schema() const override { return rows_.schema; }
  const GraphSummary& summary() const override { return rows_.summary; }
  const Graph& ForTraining() const override { return for_training_ ? *for_training_ : *this; }
  HeldOutEdges HeldOut(Part part) const override {
    return part == Part::kValid ? rows_.valid : rows_.test;
  }
  void FindNeighboursUntil(const NeighbourQuery& query, std::span<const table::Key> nodes,
                           std::span<const uint64_t> draws, std::span<const double> until,
                           Neighbours& out) const override;
  void LookUp(const NodeQuery& query, std::span<const table::Key> nodes,
              NodeData& out) const override;
  void FindEdges(const std::vector<uint32_t>& features, std::span<const Edge> edges,
                 EdgeData& out) const override;
  std::vector<double> Measure(const Population& population) const override;
  void Pick(const Population& population, std::span<const Spot> spots,
            Buffer<Edge>& out) const override;

  // These two let a caller in this process read features without a copy.
  const FeatureColumn& node_feature(size_t i) const { return rows_.node_features[i]; }
  // Holds until this thread's next call of any method.
  std::span<const uint32_t> RowsOf(std::span<const table::Key> nodes) const;

 private:
  class Line;

  // Made on first use, so that a graph pays only for the populations that are sampled.
  const Line& LineOf(const Population& population) const;

  GraphRows rows_;
  std::unique_ptr<GraphStore> for_training_;  // Null if training sees everything.
  mutable std::mutex mutex_;
  mutable std::map<Population, std::shared_ptr<const Line>> lines_;
};

}  // namespace rowmill::graph
