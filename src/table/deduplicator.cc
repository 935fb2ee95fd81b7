#include "table/deduplicator.h"

#include <algorithm>

#include "kernels/distinct.h"

namespace rowmill {

void Deduplicator::Run(std::span<const Key> keys, uint32_t* positions, Buffer<Key>& distinct) {
  if (scratch_.size() < keys.size()) {
    slots_.resize(kernels::SlotsFor(keys.size()));
    scratch_.resize(keys.size());
    occurrences_.resize(keys.size());
  }
  kernels::FindFirsts(keys, positions, scratch_.data(), slots_.data());
  const uint32_t* const occurrences = occurrences_.data();
  const size_t count =
      kernels::NumberFirsts({positions, keys.size()}, occurrences_.data(), scratch_.data());
  distinct.resize(count);
  Key* const out = distinct.data();
  if (count == keys.size()) return void(std::ranges::copy(keys, out));
#pragma GCC unroll 8
  for (size_t i = 0; i < count; ++i) out[i] = keys[occurrences[i]];
}

}  // namespace rowmill
