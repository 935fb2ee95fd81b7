// Training a click model: the one call behind `rowmill train`, `rowmill.train` and `Model::Train`.

#pragma once

#include <optional>

#include "api/training_job.h"

namespace rowmill::api {

using TrainRequest = TrainingRequest<train::TrainOptions>;

// Trains here, in local processes, or as this process's task of a cluster. A server has no result.
std::optional<CommandResult> RunTraining(TrainRequest request, const FrontEnd& front_end);

// Trains in this process, whatever a launcher's variables say.
CommandResult TrainHere(const TrainRequest& request);

}  // namespace rowmill::api
