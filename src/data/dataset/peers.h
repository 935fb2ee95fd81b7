// The workers that share out the reading of an input.

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace rowmill {

// By default, one worker alone.
struct Peers {
  uint32_t rank = 0;
  uint32_t size = 1;
  // Every worker's contribution, by rank. All must call it together.
  std::function<std::vector<std::string>(std::string)> all_gather = [](std::string mine) {
    return std::vector{std::move(mine)};
  };
};

// The records with the numbers from `begin` up to `end`.
struct RecordRange {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
};

}  // namespace rowmill
