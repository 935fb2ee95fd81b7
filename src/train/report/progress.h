// Prints a run's progress.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/os/clock.h"

namespace rowmill::train {

// A bar on a terminal, or a plain line now and then in a log.
class Progress {
 public:
  struct Position {
    uint64_t epoch = 0;  // Whole passes so far.
    std::optional<uint64_t> epochs;
    double share = -1;  // Of this pass. Negative if unknown.
    uint64_t examples = 0;
  };

  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Cheap enough for every step. `loss` is summed over the step's examples.
  void Step(const Position& position, uint64_t examples, double loss);

 private:
  std::string Describe(const Position& position, double now) const;

  const bool on_terminal_;
  double shown_at_ = Now();
  // Recent sums, which fade.
  double seconds_ = 0;
  double examples_ = 0;
  double loss_ = 0;
  // Where the time left is measured from.
  double origin_time_ = 0;
  double origin_passes_ = -1;
};

}  // namespace rowmill::train
