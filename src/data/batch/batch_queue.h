// Batches that are built ahead as background jobs, and handed out in order.

#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "base/thread_pool.h"
#include "data/batch/batch.h"

namespace rowmill::data {

// Even one thread has a job queued, which it runs while a step is on the network.
class BatchQueue {
 public:
  explicit BatchQueue(ThreadPool& pool)
      : pool_(pool),
        ahead_(pool.size() == 1 ? 2 : static_cast<size_t>(pool.size()) + 2),
        batches_(ahead_ + 1) {}

  bool has_room() const { return pending_.size() < ahead_; }

  // The batch keeps `records` alive, since its names may point into them.
  void Start(std::shared_ptr<const void> records, std::function<void(Batch&)> build) {
    Batch& batch = batches_[started_++ % batches_.size()];
    batch.records = std::move(records);
    pending_.push_back(
        {&batch, pool_.Start("make batch", [build = std::move(build), &batch] { build(batch); })});
  }

  // As Source::Next. Throws what the batch's job threw.
  const Batch* Take() {
    if (pending_.empty()) return nullptr;
    Pending next = std::move(pending_.front());
    pending_.pop_front();
    next.job.Wait();
    return next.batch;
  }

 private:
  struct Pending {
    const Batch* batch;
    ThreadPool::Job job;
  };

  ThreadPool& pool_;
  const size_t ahead_;
  std::vector<Batch> batches_;  // A ring.
  size_t started_ = 0;
  std::deque<Pending> pending_;
};

}  // namespace rowmill::data
