// Plans the training of a graph model.
#pragma once

#include "graph/load/graph_input.h"
#include "models/graph/graph_model.h"
#include "train/run_plan.h"

namespace rowmill {

struct GraphTrainOptions : RunOptions {
  GraphInput input;
  GraphModelOptions model;

  // As in TrainOptions.
  OptionList List();
  OptionList Recorded();
  OptionList Structural();
  OptionList Shared() { return SharedOf(List()); }
  void Check();
};

// How a graph's files are to be read. A saved model fills in what the flags leave open.
struct GraphLoading {
  GraphInput input;
  BuildOptions build;

  // These are quick, and refuse what they can before the long read.
  static GraphLoading ForTraining(GraphTrainOptions options, FileSystem& files);
  static GraphLoading ForPrediction(GraphInput input, const ModelDirectory& model);

  std::unique_ptr<GraphStore> Load(BucketRange buckets = {}) const;
};

struct GraphPlan : RunPlan {
  GraphTrainOptions options;  // Complete.
  HeldOutEdges valid;
  HeldOutEdges test;
  bool has_validation = false;
  // Set unless the epochs are judged.
  std::optional<uint64_t> epochs;
};

// Settles the options and the model for a graph that was loaded as ForTraining says.
GraphPlan PlanGraph(GraphTrainOptions options, const Graph& graph, const ModelDirectory& out);

}  // namespace rowmill
