// Trains a recommender.
#pragma once

#include "train/retrieval/recommender_plan.h"
#include "train/trainer.h"

namespace rowmill::train {

// As Train.
TrainResult TrainRecommender(const RecommenderOptions& options, store::Worker& worker,
                             io::FileSystem& files, ThreadPool& pool,
                             const WorkerDevice& device = {});

}  // namespace rowmill::train
