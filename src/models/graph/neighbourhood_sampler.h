// Samples the input of a graph network.
#pragma once

#include <vector>

#include "models/graph/graph_model.h"
#include "nn/graph_batch.h"

namespace rowmill::graph {
class GraphStore;
}  // namespace rowmill::graph

namespace rowmill::models {

// Gathers what a network reads around some seeds: subgraphs, features, and the weights of messages.
class NeighbourhoodSampler {
 public:
  // Both must outlive this. Throws an InputError unless the graph has the model's features.
  NeighbourhoodSampler(const GraphModel& model, const graph::Graph& graph);

  // For the first `layers` layers, around each lane's `nodes`. Fills the batch's `uses`. Outside
  // training a node's surroundings depend on its lane's stream and on nothing else in the batch.
  void Gather(size_t layers, bool training, nn::GraphBatch& batch);

 private:
  std::vector<graph::Hop> Hops(size_t layers, bool training) const;
  // Of all the lanes' nodes. Empty if the graph's have none.
  Buffer<double> TimesOfSeeds(const nn::GraphBatch& batch) const;
  void LookUp(nn::GraphBatch& batch);
  void FindPastDegrees(nn::GraphBatch& batch) const;
  void SumFeatures(size_t lane, nn::GraphBatch& batch) const;
  void JoinDenseFeatures(nn::GraphBatch& batch) const;
  void AddSparseFeatures(size_t lane, bool training, nn::GraphBatch& batch) const;
  void AddRelations(size_t lane, nn::GraphBatch& batch);

  const GraphModel& model_;
  const graph::Graph& graph_;
  table::IdList relations_;
  graph::NodeQuery query_;
  // If not null, features are summed where they lie in it, and are not in the query.
  const graph::GraphStore* store_ = nullptr;
  std::vector<uint32_t> stored_features_;
  graph::SubgraphSampler sampler_;
  Buffer<table::Key> nodes_;
};

}  // namespace rowmill::models
