// How one pass over some examples is cut into steps.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/lanes.h"

namespace rowmill::data {

// Which of its examples a pass goes through.
enum class Portion { kAll, kNotHeldOut, kHeldOut };

struct PassOptions {
  size_t batch = 1024;
  uint32_t lanes = 1;
  LaneRange own_lanes{0, lanes};
  bool with_labels = true;
  bool skip_bad_lines = false;
  // If set, the records are shuffled by the seed and this.
  std::optional<uint64_t> shuffle_epoch;
  uint64_t seed = 0;
  Portion portion = Portion::kAll;
  // The number of batches to skip, because a resumed run has trained on them.
  uint64_t first_batch = 0;
  // The columns for Batch::pass_through.
  std::vector<std::string> pass_through;
};

}  // namespace rowmill::data
