// Bounds how far a worker may run ahead of the slowest.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace rowmill::cluster {

// The step that each worker has reached, and who waits for the slowest to reach which. No method
// looks at every worker, so a request costs a server the same in a job of any size.
class StalenessClock {
 public:
  StalenessClock(uint32_t workers, uint64_t step)
      : workers_(workers, {step}), counts_{{step, workers}} {}

  uint64_t StepOf(uint32_t rank) const { return workers_[rank].step; }
  uint64_t slowest() const { return counts_.begin()->first; }
  void Reach(uint32_t rank, uint64_t step);

  // Holds a worker until the slowest has reached `step`, instead of any earlier hold.
  void Hold(uint32_t rank, uint64_t step);
  void Unhold(uint32_t rank);
  // Lets go of one worker whose wait is over.
  std::optional<uint32_t> Release();

 private:
  struct Worker {
    uint64_t step = 0;
    uint64_t held_until = 0;
  };

  std::vector<Worker> workers_;
  std::map<uint64_t, uint32_t> counts_;           // Of workers, by step.
  std::set<std::pair<uint64_t, uint32_t>> held_;  // Until which step, and who.
};

}  // namespace rowmill::cluster
