// The hook that bounds the tables: it counts ids for their admission, and evicts old rows.

#pragma once

#include <cstdint>
#include <vector>

#include "train/step_loop.h"

namespace rowmill::train {

class TableLimits final : public StepHook {
 public:
  // `step` is the loop's.
  TableLimits(TrainingTask& task, store::Worker& worker, const uint64_t& step);

  void BeforePush(const data::Batch& batch, store::Push& push) override;
  void AfterStep(FinishedStep& finished) override;
  // Waits for every worker's pushes, and in async mode brings the tables within their budget.
  void AfterPass();

 private:
  void CountOccurrences(const data::Batch& batch);
  void Sweep();

  store::Worker& worker_;
  const uint64_t& step_;
  const nn::Architecture& model_;
  TrainState& state_;
  const table::Storage storage_;
  std::vector<table::KeyList> counted_;
};

}  // namespace rowmill::train
