#include "table/deduplicator.h"

#include <algorithm>
#include <bit>

namespace rowmill {

void Deduplicator::Run(std::span<const Key> keys, uint32_t* positions, Buffer<Key>& distinct) {
  // Sparse enough that collisions, the only unpredictable branch, are rare.
  const bool in_cache = keys.size() <= 8192;
  const size_t spread = in_cache ? 8 : 4;
  const size_t size = std::bit_ceil(std::max<size_t>(keys.size(), 1) * spread);
  if (size > slots_.size() || base_ > UINT32_MAX / 2) {
    slots_.assign(std::max(size, slots_.size()), 0);
    base_ = 1;
  }
  distinct.resize(keys.size());
  occurrences_.resize(keys.size());

  uint32_t* const slots = slots_.data();
  uint32_t* const occurrences = occurrences_.data();
  Key* const found = distinct.data();
  const uint32_t base = base_;
  const int shift = 64 - std::countr_zero(size);
  const auto home_of = [shift](Key key) {
    return ((key ^ key >> 29) * 0x9e3779b97f4a7c15) >> shift;
  };

  uint32_t count = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    constexpr size_t kAhead = 16;
    if (!in_cache && i + kAhead < keys.size()) Prefetch(slots + home_of(keys[i + kAhead]));
    // Assume that the key is new. An empty slot then leads to it, just as its own slot would.
    const Key key = keys[i];
    found[count] = key;
    occurrences[count] = static_cast<uint32_t>(i);
    size_t slot = home_of(key);
    uint32_t position = std::min(slots[slot] - base, count);
    while (found[position] != key) [[unlikely]] {
        slot = (slot + 1) & (size - 1);
        position = std::min(slots[slot] - base, count);
      }
    slots[slot] = base + position;
    positions[i] = position;
    count += position == count ? 1 : 0;
  }
  distinct.resize(count);
  base_ += count;
}

}  // namespace rowmill
