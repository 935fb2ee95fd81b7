// Samples a pass's batches ahead of the one that is trained on, several at once on many threads.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "base/thread_pool.h"
#include "data/batch/batch.h"
#include "data/batch/pass_options.h"

namespace rowmill::models {

class BatchesAhead final : public data::Source {
 public:
  // So many steps are made at once, and the batches of so many are in use.
  static size_t JobsFor(const ThreadPool& pool) {
    return static_cast<size_t>(std::max(pool.size() * 3 / 4, 1));
  }
  static size_t BatchesFor(const ThreadPool& pool) { return JobsFor(pool) + 2; }

  using Make = std::function<const data::Batch&(uint64_t step)>;
  // Calls its argument, in which this thread waits for a batch.
  using Await = std::function<void(FunctionRef<void()>)>;

  BatchesAhead(
      ThreadPool& pool, const data::PassOptions& pass, uint64_t examples, Make make,
      Await await = [](FunctionRef<void()> wait) { wait(); })
      : pool_(pool),
        make_(std::move(make)),
        await_(std::move(await)),
        next_(pass.first_batch),
        end_(DivideUp(examples, pass.batch)),
        made_(JobsFor(pool)) {
    for (size_t i = 0; i < made_.size(); ++i) StartNext();
  }

  const data::Batch* Next() override {
    if (jobs_.empty()) return nullptr;
    await_([&] { jobs_.front().Wait(); });
    jobs_.pop_front();
    const data::Batch* batch = made_[next_++ % made_.size()];
    StartNext();
    return batch;
  }

 private:
  void StartNext() {
    const uint64_t step = next_ + jobs_.size();
    if (step >= end_) return;
    jobs_.push_back(
        pool_.Start("sample batch", [this, step] { made_[step % made_.size()] = &make_(step); }));
  }

  ThreadPool& pool_;
  const Make make_;
  const Await await_;
  uint64_t next_;  // The step of the first job.
  const uint64_t end_;
  std::vector<const data::Batch*> made_;
  std::deque<ThreadPool::Job> jobs_;  // These go first, since they use the rest.
};

}  // namespace rowmill::models
