// Yields a graph model's batches to the training loop.
#pragma once

#include <array>

#include "base/thread_pool.h"
#include "models/graph/batch_maker.h"

namespace rowmill {

// One epoch of a graph model. Each batch is sampled while the one before it is trained on.
class GraphSource final : public Source {
 public:
  // All of these must outlive it. The maker is this source's alone until then.
  GraphSource(BatchMaker& maker, const GlobalSampler& examples, const PassOptions& pass,
              ThreadPool& pool);

  const GraphBatch* Next() override;

 private:
  void StartNext();

  BatchMaker& maker_;
  const GlobalSampler& examples_;
  PassOptions pass_;
  ThreadPool& pool_;
  uint64_t next_;
  std::array<GraphBatch, 3> batches_;
  ThreadPool::Job job_;  // Last, so that it ends first.
};

}  // namespace rowmill
