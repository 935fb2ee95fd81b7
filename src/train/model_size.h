// Estimates a model's memory before training.
#pragma once

#include <cstdint>

#include "checkpoint/manifest.h"

namespace rowmill::train {

// Says what a model's dense layers will take, as a warning if the user may not expect it. Throws an
// InputError if they do not fit in this process, which computes `examples` at a time. The sparse
// tables grow with the data, and are bounded by MemoryGuard. `holds_tables` is false where servers
// do.
void AnnounceDenseSize(const checkpoint::Manifest& manifest, uint64_t examples, bool holds_tables);

}  // namespace rowmill::train
