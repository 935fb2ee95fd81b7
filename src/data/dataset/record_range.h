// The records with the numbers from `begin` up to `end`.

#pragma once

#include <cstdint>

namespace rowmill::data {

struct RecordRange {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
};

}  // namespace rowmill::data
