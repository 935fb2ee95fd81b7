#include "table/keys/deduplicator.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "kernels/sparse/distinct.h"

namespace rowmill::table {
namespace {

// A long list's hash table would miss the cache anyway. If its keys are small, as a graph's nodes
// often are, an array for all of them misses it less often. Returns that array's size, or 0.
size_t RangeIfSmall(std::span<const Key> keys) {
  constexpr size_t kLong = 1 << 15;
  const size_t most = 32 * keys.size();
  if (keys.size() < kLong || keys[0] >= most) return 0;
  const Key bits = std::reduce(keys.begin(), keys.end(), Key{0}, std::bit_or());
  return bits < most ? bits + 1 : 0;
}

}  // namespace

void Deduplicator::Run(std::span<const Key> keys, uint32_t* positions, Buffer<Key>& distinct) {
  if (scratch_.size() < keys.size()) {
    scratch_.resize(keys.size());
    occurrences_.resize(keys.size());
  }
  const size_t range = RangeIfSmall(keys);
  slots_.resize(std::max({slots_.size(), range, kernels::SlotsFor(keys.size())}));
  range != 0 ? kernels::FindFirstsOfSmall(keys, positions, slots_.data())
             : kernels::FindFirsts(keys, positions, scratch_.data(), slots_.data());
  const uint32_t* const occurrences = occurrences_.data();
  const size_t count =
      kernels::NumberFirsts({positions, keys.size()}, occurrences_.data(), scratch_.data());
  distinct.resize(count);
  Key* const out = distinct.data();
  if (count == keys.size()) {
    std::ranges::copy(keys, out);
    return;
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < count; ++i) out[i] = keys[occurrences[i]];
}

void Deduplicator::Run(std::span<const Key> keys, std::span<const std::string_view> names,
                       uint32_t* positions, KeyList& distinct) {
  Run(keys, positions, distinct.keys);
  distinct.names.resize(names.empty() ? 0 : distinct.keys.size());
  const std::span out(distinct.names);
  if (out.size() == keys.size()) {
    std::copy_n(names.data(), out.size(), out.data());
    return;
  }
  for (size_t i = 0; i < out.size(); ++i) out[i] = names[occurrences_[i]];
}

}  // namespace rowmill::table
