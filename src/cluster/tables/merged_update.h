// The sum of several workers' gradients for one table.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "store/table_store.h"
#include "table/lane_sum.h"

namespace rowmill::cluster {

// Each worker's gradient is the sum of a subtree of lanes, and the workers form the top of the
// tree. Adding them as lanes of their own therefore finishes the sum that one process makes.
class MergedUpdate final : private table::LaneGradients {
 public:
  // `parts` are in the order of their workers' ranks, and have one width. The result holds until
  // the next call, and for as long as the parts' names do. A sparse table gets about so many
  // `threads`.
  store::TableStore::Update Of(std::span<const store::TableStore::Update> parts, ThreadPool& pool,
                               size_t threads);

 private:
  store::TableStore::Update OfDense(std::span<const store::TableStore::Update> parts,
                                    ThreadPool& pool);
  void AddLane(uint32_t lane, Matrix sums) const override;
  void ForEachTouched(LaneRange lanes,
                      FunctionRef<void(std::span<const uint32_t>)> visit) const override;

  std::span<const store::TableStore::Update> parts_;
  // Where each part's keys begin among all of them, and each key's place among the distinct ones.
  std::vector<size_t> starts_;
  Buffer<uint32_t> positions_;
  table::KeyList list_;
  table::SharedLaneSum summer_;
  MatrixBuffer sums_;
};

}  // namespace rowmill::cluster
