// Training a recommender: the one call behind `rowmill recommend train` and its twin in Python.

#pragma once

#include <optional>

#include "api/front_end.h"
#include "api/job.h"
#include "train/retrieval/recommender_plan.h"

namespace rowmill::api {

struct RecommenderRequest {
  train::RecommenderOptions training;
  train::DeviceOptions device;
  JobOptions job;

  OptionList List();
};

// As RunTraining.
std::optional<CommandResult> RunRecommenderTraining(RecommenderRequest request,
                                                    const FrontEnd& front_end);

}  // namespace rowmill::api
