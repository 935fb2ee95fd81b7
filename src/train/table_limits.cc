#include "train/table_limits.h"

#include <algorithm>

#include "base/os/clock.h"

namespace rowmill::train {

TableLimits::TableLimits(TrainingTask& task, store::Worker& worker, const uint64_t& step)
    : worker_(worker),
      step_(step),
      model_(task.plan().manifest.architecture),
      state_(task.plan().state),
      storage_(StorageOptions(task.options().storage).Complete()) {}

void TableLimits::BeforePush(const data::Batch& batch, store::Push& push) {
  // In async mode the workers see different numbers of rows, and meet only at checkpoints. So the
  // chief asks for one when the tables are over their budget, and the sweep is made there.
  const uint64_t budget = storage_.eviction.max_rows;
  push.report.flags.checkpoint |= worker_.is_async() && worker_.is_chief() && budget != 0 &&
                                  worker_.tables().status().rows_to_budget() > budget;
  if (storage_.min_count <= 1) return;
  CountOccurrences(batch);
  push.keys = counted_;
  const bool repeats_data =
      state_.epoch != 0 && state_.batch == 0 && state_.phase != TrainState::Phase::kHeldOut;
  push.forgets_counts = worker_.is_chief() && repeats_data;
}

// Only a click model has fields. In the others, each key of a batch counts once.
void TableLimits::CountOccurrences(const data::Batch& batch) {
  counted_ = batch.tables;
  for (size_t field = 0; field < model_.fields.size(); ++field) {
    table::KeyList& list = counted_[model_.fields[field].table];
    list.counts.resize(list.keys.size(), 0);
    for (const uint32_t position : batch.fields[field].bags().Positions(batch.examples))
      ++list.counts[position];
  }
  for (const data::CountedIds& ids : batch.counted) {
    table::KeyList& list = counted_.back();
    list.counts.resize(list.keys.size(), 0);
    for (const uint32_t position : ids.positions) ++list.counts[ids.first_key + position];
  }
}

void TableLimits::AfterStep(FinishedStep& finished) {
  const table::Eviction& eviction = storage_.eviction;
  bool& checkpoint = finished.report.flags.checkpoint;
  const bool is_due = worker_.is_async()
                          ? eviction.IsDue(step_, 0) || (checkpoint && eviction.max_rows != 0)
                          : eviction.IsDue(step_, worker_.tables().status().rows_to_budget());
  if (!is_due) return;
  Sweep();
  finished.must_pull_again = true;
  // An async worker that restarts could not catch up across a sweep.
  checkpoint |= worker_.is_async();
}

void TableLimits::AfterPass() {
  state_.Count(worker_.tables().Flush());
  if (worker_.is_async() && storage_.eviction.max_rows != 0) Sweep();
}

void TableLimits::Sweep() {
  const ScopedTimer timer(state_.time.tables);
  state_.Count(worker_.tables().Flush());
  worker_.tables().Evict(storage_.eviction);
}

}  // namespace rowmill::train
