// Makes the batches of a graph model.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "data/batch/record_source.h"
#include "graph/sample/global_sampler.h"
#include "graph/sample/walks.h"
#include "models/graph/graph_model.h"
#include "models/graph/neighbourhood_sampler.h"
#include "nn/graph_batch.h"

namespace rowmill::models {

// What an epoch goes through once: labelled nodes for a classifier, edges for LINE and for triples,
// and all nodes, as the starts of walks, for the others.
graph::Population ExamplesOf(const GraphModel& model, data::Portion portion);

// Samples a graph model's batches. A lane's contents depend on the seed, the epoch, the step and
// the lane's number, and not on where the graph is. One thread at a time.
class BatchMaker {
 public:
  // Both must outlive this.
  BatchMaker(const GraphModel& model, const graph::Graph& graph);

  // If the graph is remote, for each step of a pass in turn, from its first_batch.
  void MakeStep(const data::PassOptions& pass, const graph::GlobalSampler& examples, uint64_t step,
                nn::GraphBatch& batch);
  // For a network's first `layers` layers, outside training. The nodes are cut into `lanes`.
  void MakeForNodes(std::span<const table::Key> nodes, size_t lanes, size_t layers,
                    nn::GraphBatch& batch);

 private:
  void Begin(size_t lanes, nn::GraphBatch& batch) const;
  // Finds the examples of this step and some after it, and their walks.
  void PickAhead(const data::PassOptions& pass, const graph::GlobalSampler& examples,
                 uint64_t step);
  // These take the examples from next_example_ on.
  void AddLabelledNodes(nn::GraphBatch& batch);
  void AddWalks(nn::GraphBatch& batch);
  void AddLinks(nn::GraphBatch& batch);
  void AddTriples(nn::GraphBatch& batch);
  // Adds false partners, and makes `pairs` from true_pairs_.
  void AddNegatives(nn::GraphBatch& batch);

  void Finish(bool with_names, nn::GraphBatch& batch);
  const graph::GlobalSampler& SamplerOf(const graph::Population& population);

  const GraphModel& model_;
  const graph::Graph& graph_;
  std::optional<NeighbourhoodSampler> neighbourhoods_;
  std::map<graph::Population, graph::GlobalSampler> samplers_;
  table::IdList relations_;
  std::map<table::Key, std::string_view> relation_names_;

  Buffer<graph::Edge> picked_;
  graph::Walks walks_;
  size_t next_example_ = 0;
  uint64_t picked_until_ = 0;                  // A step.
  std::vector<nn::WeightedLists> true_pairs_;  // For each lane.
  table::Deduplicator deduplicator_;
};

}  // namespace rowmill::models
