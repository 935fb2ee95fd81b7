// The calls behind `rowmill recommend train` and `recommend evaluate`, and their twins in Python.

#pragma once

#include <optional>

#include "api/training_job.h"
#include "eval/retrieval/stored_recommender.h"
#include "train/retrieval/recommender_plan.h"

namespace rowmill::api {

using RecommenderRequest = TrainingRequest<train::RecommenderOptions>;

// As RunTraining.
std::optional<CommandResult> RunRecommenderTraining(RecommenderRequest request,
                                                    const FrontEnd& front_end);

// Scores a model's lists by later events, as --test does in training.
struct RecommenderEvaluation {
  std::vector<std::string> data;
  std::optional<int64_t> top;
  data::EventColumns columns;
  data::ReadOptions reading;
  train::MachineOptions machine;

  OptionList List();
  CommandResult Run(const eval::StoredRecommender& stored);
};

// Does nothing if `unknown` is 0.
void WarnOfUnknownUsers(uint64_t unknown, uint64_t users);

}  // namespace rowmill::api
