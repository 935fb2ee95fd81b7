// Yields a graph model's batches to the training loop.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "models/graph/batch_maker.h"

namespace rowmill::models {

// Makes the passes of one run. Batches are sampled ahead of the one that is trained on, several at
// once if there are many threads.
class GraphSource final : public data::Source {
 public:
  // All of these must outlive it.
  GraphSource(const GraphModel& model, const graph::Graph& graph, ThreadPool& pool);

  // Gives this source to `use`, for one pass.
  void MakePass(const data::PassOptions& pass, FunctionRef<void(data::Source&)> use);
  const nn::GraphBatch* Next() override;

 private:
  void StartNext();

  const GraphModel& model_;
  const graph::Graph& graph_;
  // Waiting for graph servers keeps no core busy, so it does not count against --threads.
  std::optional<ThreadPool> waiting_pool_;
  ThreadPool& pool_;
  // Both are rings, by step. There is a maker for each job.
  std::deque<BatchMaker> makers_;
  std::vector<nn::GraphBatch> batches_;

  data::PassOptions pass_;
  std::optional<graph::GlobalSampler> examples_;
  uint64_t next_ = 0;  // The step of the first job.
  std::deque<ThreadPool::Job> jobs_;
};

}  // namespace rowmill::models
