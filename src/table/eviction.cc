#include "table/eviction.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace rowmill::table {

// A bin is an age's leading six bits, and how far they were shifted.
void AgeCounts::Add(Age age, uint64_t amount) {
  const auto shift = static_cast<size_t>(std::bit_width(age / (2 * kPerOctave)));
  bins[shift * kPerOctave + (age >> shift)] += amount;
}

AgeCounts& AgeCounts::operator+=(const AgeCounts& other) {
  for (size_t bin = 0; bin < bins.size(); ++bin) bins[bin] += other.bins[bin];
  return *this;
}

uint64_t AgeCounts::total() const { return std::reduce(bins.begin(), bins.end()); }

Age AgeCounts::Keeping(uint64_t most) const {
  uint64_t kept = 0;
  for (size_t bin = 0; bin < bins.size(); ++bin) {
    if ((kept += bins[bin]) <= most) continue;
    const size_t shift = std::max<size_t>(bin / kPerOctave, 1) - 1;
    return static_cast<Age>((bin - shift * kPerOctave) << shift);
  }
  return kNoAge;
}

bool Eviction::IsDue(uint64_t step, uint64_t rows) const {
  return (after != 0 && step % std::max<uint64_t>(after / 8, 1) == 0) ||
         (max_rows != 0 && rows > max_rows);
}

Age Eviction::Cutoff(uint64_t rows, FunctionRef<AgeCounts()> count_ages) const {
  const Age by_age = after == 0 ? kNoAge : static_cast<Age>(std::min<uint64_t>(after, kNoAge));
  if (max_rows == 0 || rows <= max_rows) return by_age;
  const AgeCounts ages = count_ages();
  if (ages.total() <= max_rows) return by_age;
  return std::clamp<Age>(ages.Keeping(max_rows - max_rows / 8), 1, by_age);
}

}  // namespace rowmill::table
