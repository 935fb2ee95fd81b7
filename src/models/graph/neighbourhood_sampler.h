// Samples the input of a graph network.
#pragma once

#include <vector>

#include "models/graph/graph_model.h"
#include "nn/graph_batch.h"

namespace rowmill {

class GraphStore;

// Gathers what a network reads around some seeds: subgraphs, features, and the weights of messages.
class NeighbourhoodSampler {
 public:
  // Both must outlive this. Throws an InputError unless the graph has the model's features.
  NeighbourhoodSampler(const GraphModel& model, const Graph& graph);

  // For the first `layers` layers, around each lane's `nodes`. Fills the batch's `uses`. Outside
  // training a node's surroundings depend on its lane's stream and on nothing else in the batch.
  void Gather(size_t layers, bool training, GraphBatch& batch);

 private:
  std::vector<Hop> Hops(size_t layers, bool training) const;
  void LookUp(GraphBatch& batch);
  void SumFeatures(size_t lane, GraphBatch& batch) const;
  void JoinDenseFeatures(GraphBatch& batch) const;
  void AddSparseFeatures(size_t lane, bool training, GraphBatch& batch) const;
  void AddRelations(size_t lane, GraphBatch& batch);

  const GraphModel& model_;
  const Graph& graph_;
  NodeQuery query_;
  // If not null, features are summed where they lie in it, and are not in the query.
  const GraphStore* store_ = nullptr;
  std::vector<uint32_t> stored_features_;
  SubgraphSampler sampler_;
  Buffer<Key> nodes_;
  std::vector<Key> relation_keys_;
};

}  // namespace rowmill
