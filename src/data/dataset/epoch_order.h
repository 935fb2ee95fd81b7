// The order in which an epoch meets a dataset's records. It follows from the number of records, the
// options and the seed alone, so any worker can go straight to any step.
//
// Each lane owns one range of the records, and every batch takes a share from each lane. A lane
// cuts its range into splits and shuffles those. It reads them a window at a time, and shuffles the
// window's records. So a batch draws on hundreds of places from all over the input.

#pragma once

#include <cstdint>
#include <vector>

#include "base/lanes.h"
#include "data/dataset/record_range.h"

namespace rowmill::data {

class Dataset;

struct LaneShare {
  RecordRange records;
  uint64_t in_batch = 0;  // How many of them a step takes, until they run out.
};

// With `by_files`, each lane gets whole files. Otherwise all lanes run out in the same step.
std::vector<LaneShare> ShareOut(const Dataset& dataset, uint64_t batch, uint32_t lanes,
                                bool by_files);

// The records of some lanes together.
RecordRange RecordsOf(const std::vector<LaneShare>& shares, LaneRange lanes);

class EpochOrder {
 public:
  // Only the `own` lanes can be asked about.
  EpochOrder(std::vector<LaneShare> shares, LaneRange own, uint64_t window_steps, uint64_t seed,
             uint64_t epoch);

  uint64_t steps() const { return steps_; }
  uint64_t window_steps() const { return window_steps_; }
  uint64_t InBatch(uint32_t lane) const { return shares_[lane].in_batch; }

  // The records of one lane's window, before they are shuffled.
  std::vector<RecordRange> Splits(uint32_t lane, uint64_t window) const;

 private:
  struct Split {
    RecordRange records;
    uint64_t place = 0;  // Of its first record, among the lane's in this epoch.
  };

  std::vector<LaneShare> shares_;
  LaneRange own_;
  uint64_t window_steps_;
  uint64_t steps_ = 0;
  std::vector<std::vector<Split>> splits_;  // For each own lane.
};

}  // namespace rowmill::data
