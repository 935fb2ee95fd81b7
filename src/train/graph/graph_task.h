// Trains a graph model.
#pragma once

#include <functional>
#include <vector>

#include "train/graph/graph_plan.h"
#include "train/trainer.h"

namespace rowmill::train {

// The training loop for a graph model, as each worker runs it. `graph` was loaded as
// GraphLoading::ForTraining says. `graph_servers` reports on those that hold it, if any do.
TrainResult TrainGraph(const GraphTrainOptions& options, const graph::Graph& graph,
                       store::Worker& worker, io::FileSystem& files, ThreadPool& pool,
                       const std::function<std::vector<store::TaskReport>()>& graph_servers = {},
                       const WorkerDevice& device = {});

}  // namespace rowmill::train
