// Plans the training of a graph model.
#pragma once

#include "graph/load/graph_input.h"
#include "models/graph/graph_model.h"
#include "train/run_plan.h"

namespace rowmill::train {

struct GraphTrainOptions final : RunOptions {
  graph::GraphInput input;
  models::GraphModelOptions model;

  checkpoint::ModelKind kind() const override { return checkpoint::ModelKind::kGraph; }
  std::vector<std::vector<std::string>> Inputs() const override { return input.Patterns(); }
  OptionList List() override;
  OptionList Recorded() override;
  OptionList Structural() override;
  void Check();
};

// How a graph's files are to be read. A saved model fills in what the flags leave open.
struct GraphLoading {
  graph::GraphInput input;
  graph::BuildOptions build;

  // These are quick, and refuse what they can before the long read.
  static GraphLoading ForTraining(GraphTrainOptions options, io::FileSystem& files);
  static GraphLoading ForPrediction(graph::GraphInput input,
                                    const checkpoint::ModelDirectory& model);

  std::unique_ptr<graph::GraphStore> Load(table::BucketRange buckets = {},
                                          ThreadPool& pool = ThreadPool::InPlace()) const;
};

struct GraphPlan : RunPlan {
  GraphTrainOptions options;  // Complete.
  graph::HeldOutEdges valid;
  graph::HeldOutEdges test;
  bool has_validation = false;
  // Whether Graph::ForTraining lacks only the latest tenth, which the run ends by learning.
  bool holds_out_latest = false;
  // Set unless the epochs are judged.
  std::optional<uint64_t> epochs;
};

// Settles the options and the model for a graph that was loaded as ForTraining says.
GraphPlan PlanGraph(GraphTrainOptions options, const graph::Graph& graph,
                    const checkpoint::ModelDirectory& out);

}  // namespace rowmill::train
