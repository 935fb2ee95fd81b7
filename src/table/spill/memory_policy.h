// The settings of the memory limit.
#pragma once

#include <cstdint>
#include <string>

namespace rowmill::table {

// How much memory a process may use, and what happens beyond that. No result depends on it.
struct MemoryPolicy {
  uint64_t limit = 0;  // Bytes of resident memory. 0 leaves only the container's or the machine's.
  std::string spill;   // A folder for the rows that do not fit. Without one, training stops.
};

}  // namespace rowmill::table
