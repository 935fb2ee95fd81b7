#include "cluster/tables/staleness_clock.h"

namespace rowmill::cluster {

void StalenessClock::Reach(uint32_t rank, uint64_t step) {
  const auto former = counts_.find(std::exchange(workers_[rank].step, step));
  ++counts_[step];
  if (--former->second == 0) counts_.erase(former);
}

void StalenessClock::Hold(uint32_t rank, uint64_t step) {
  Unhold(rank);
  held_.emplace(workers_[rank].held_until = step, rank);
}

void StalenessClock::Unhold(uint32_t rank) { held_.erase({workers_[rank].held_until, rank}); }

std::optional<uint32_t> StalenessClock::Release() {
  if (held_.empty() || held_.begin()->first > slowest()) return std::nullopt;
  return held_.extract(held_.begin()).value().second;
}

}  // namespace rowmill::cluster
