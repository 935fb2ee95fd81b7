// Chooses the rows that a table drops.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/function_ref.h"

namespace rowmill::table {

// A row's age is the number of steps since the last that touched it.
using Age = uint32_t;
inline constexpr Age kNoAge = UINT32_MAX;

// How many rows have each age, to within 3%. The counts of several servers add up to those of one.
struct AgeCounts {
  static constexpr size_t kPerOctave = 32;

  std::array<uint64_t, 28 * kPerOctave> bins{};

  void Add(Age age, uint64_t amount = 1);
  AgeCounts& operator+=(const AgeCounts& other);

  uint64_t total() const;
  // The highest age such that the rows below it number at most `most`. kNoAge if all do.
  Age Keeping(uint64_t most) const;
};

// When rows are dropped. Both rules go by age alone, so they do not depend on where rows are held.
// A sweep reads every row, and so waits until it can drop an eighth of them.
struct Eviction {
  uint64_t after = 0;     // Drop rows of this age. 0 for never.
  uint64_t max_rows = 0;  // Drop the oldest when there are more. 0 for no limit.

  bool is_on() const { return after != 0 || max_rows != 0; }
  // Whether a sweep follows this step, which has left so many rows.
  bool IsDue(uint64_t step, uint64_t rows) const;
  // The age from which that sweep drops rows. The last step's always stay. `rows` may be too high.
  Age Cutoff(uint64_t rows, FunctionRef<AgeCounts()> count_ages) const;

  bool operator==(const Eviction&) const = default;
};

}  // namespace rowmill::table
