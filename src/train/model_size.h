// Estimates a model's memory before training.
#pragma once

#include <cstdint>
#include <string>

#include "checkpoint/manifest.h"

namespace rowmill::train {

// What a model's dense layers will take, which is known before any memory is asked for. The sparse
// tables grow with the data, and are bounded by MemoryGuard.
struct DenseSize {
  uint64_t weights = 0;
  uint64_t saved_bytes = 0;  // With the optimizer's state.
  // In a worker that computes `examples` at a time.
  uint64_t training_bytes = 0;

  // `holds_tables` is false where servers do.
  static DenseSize Of(const checkpoint::Manifest& manifest, uint64_t examples, bool holds_tables);

  // Says how large the layers are, as a warning if the user may not expect it. Throws an InputError
  // if they do not fit in this process.
  void Announce() const;
};

}  // namespace rowmill::train
