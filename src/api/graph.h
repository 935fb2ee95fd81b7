// Training and scoring graph models: the calls behind `rowmill graph` and `rowmill.graph`.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/training_job.h"
#include "eval/graph_scorer.h"
#include "train/graph/graph_plan.h"

namespace rowmill::api {

using GraphTrainRequest = TrainingRequest<train::GraphTrainOptions>;

// As RunTraining.
std::optional<CommandResult> RunGraphTraining(GraphTrainRequest request, const FrontEnd& front_end);

// A graph on which a trained model is to be used.
struct GraphScoring {
  bool evaluates = false;  // If so, labels and --test are read too.
  graph::GraphInput input;
  JobOptions job{.kind = JobOptions::kScoring, .has_graph = true};

  OptionList Files();
  OptionList Columns();

  using Work = FunctionRef<std::optional<CommandResult>(eval::GraphScorer&)>;
  // Loads the graph and the model in description.folder, and calls `work` on each worker. It adds
  // the graph's files and columns to the description.
  std::optional<CommandResult> Run(Job::Description description, Work work);
  // The same in this process, whatever a launcher's variables say.
  std::optional<CommandResult> RunHere(const std::string& folder, Work work) const;

  // Scores a classifier on its labels, or another model on the edges in --test.
  CommandResult Evaluate(eval::GraphScorer& scorer) const;

 private:
  train::GraphLoading LoadingFor(const checkpoint::ModelDirectory& model) const;
};

}  // namespace rowmill::api
