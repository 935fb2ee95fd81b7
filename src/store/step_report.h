// What a worker says along with its gradients, and gets back combined with what the others said.
// It travels with the push, so that a step needs no second round trip.

#pragma once

#include <cstdint>

#include "store/label_stats.h"

namespace rowmill::store {

struct StepStats {
  uint64_t examples = 0;
  uint64_t skipped = 0;
  double loss = 0;
  LabelStats labels;

  StepStats& operator+=(const StepStats& other) {
    examples += other.examples;
    skipped += other.skipped;
    loss += other.loss;
    labels += other.labels;
    return *this;
  }
};

// One worker's flag takes effect for all of them, after the same step.
struct ControlFlags {
  bool stop = false;
  bool checkpoint = false;
  bool regroup = false;  // See Handover.
  // Whether the pass goes on after this step.
  bool more = false;
};

struct StepReport {
  StepStats stats;
  ControlFlags flags;

  StepReport& operator+=(const StepReport& other) {
    stats += other.stats;
    flags = {.stop = flags.stop || other.flags.stop,
             .checkpoint = flags.checkpoint || other.flags.checkpoint,
             .regroup = flags.regroup || other.flags.regroup,
             .more = flags.more || other.flags.more};
    return *this;
  }
};

}  // namespace rowmill::store
