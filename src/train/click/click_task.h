// Trains a click model.
#pragma once

#include "train/trainer.h"

namespace rowmill::train {

// The training loop for a click model, as each worker runs it.
TrainResult Train(const TrainOptions& options, store::Worker& worker, io::FileSystem& files,
                  ThreadPool& pool, const WorkerDevice& device = {});

}  // namespace rowmill::train
