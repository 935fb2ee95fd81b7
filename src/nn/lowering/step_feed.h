// Fills a step program's feeds from one batch.
#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "nn/lowering/step_program.h"

namespace rowmill::nn {

class StepFeed {
 public:
  // It borrows them all. `places` is as in FedLane, and need not be set before Fill.
  StepFeed(const StepProgram& program, const data::Batch& batch, const TrainingStep& step,
           std::span<const Buffer<uint32_t>> places);

  // How many rows the batch has on each dimension.
  const std::vector<size_t>& sizes() const { return sizes_; }

  // Each of `out` is a feed's matrix. These fill those that do not read the counts, and the others.
  void Fill(std::span<void* const> out, ThreadPool& pool) const;
  void FillFromCounts(ConstMatrix counts, std::span<void* const> out, ThreadPool& pool);

 private:
  void FillSome(bool reads_counts, std::span<void* const> out, ThreadPool& pool) const;

  const StepProgram& program_;
  std::vector<FedLane> lanes_;
  std::vector<size_t> sizes_;
  MatrixBuffer count_features_;
};

}  // namespace rowmill::nn
