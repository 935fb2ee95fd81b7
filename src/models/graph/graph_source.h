// Yields a graph model's batches to the training loop.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "models/graph/batch_maker.h"

namespace rowmill::models {

// Makes the passes of one run.
class GraphSource {
 public:
  // All of these must outlive it.
  GraphSource(const GraphModel& model, const graph::Graph& graph, ThreadPool& pool);

  void MakePass(const data::PassOptions& pass, FunctionRef<void(data::Source&)> use);

 private:
  const GraphModel& model_;
  const graph::Graph& graph_;
  // Waiting for graph servers keeps no core busy, so it does not count against --threads.
  std::optional<ThreadPool> waiting_pool_;
  ThreadPool& pool_;
  std::deque<BatchMaker> makers_;
  std::vector<nn::GraphBatch> batches_;
};

}  // namespace rowmill::models
