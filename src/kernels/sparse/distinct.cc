#include "kernels/sparse/distinct.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse/distinct.cc"
#include <hwy/foreach_target.h>

#include "kernels/set_bits-inl.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

constexpr size_t kGroup = 8;  // Loops are unrolled by so many.

// Calls step(i) for each i below `count`.
template <class Step>
HWY_INLINE void Unrolled(size_t count, const Step& step) {
  size_t first = 0;
  for (; first + kGroup <= count; first += kGroup) {
    HWY_UNROLL(8)
    for (size_t i = 0; i < kGroup; ++i) step(first + i);
  }
  for (; first < count; ++first) step(first);
}

int BitsOf(size_t slots) { return std::countr_zero(slots); }

// Products of 32 bits, which the compiler vectorises. Keys that this cannot tell apart lose once.
void HashQuickly(std::span<const uint64_t> keys, uint32_t* HWY_RESTRICT out) {
  const int shift = 32 - BitsOf(SlotsFor(keys.size()));
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto low = static_cast<uint32_t>(keys[i]);
    const auto high = static_cast<uint32_t>(keys[i] >> 32);
    out[i] = (low * 0x9e3779b1 + high * 0x85ebca6b) >> shift;
  }
}

// There is no probing, which would make each key wait for the store of the one before it. Every key
// writes its place to its slot, last key first, and then reads the slot back. It finds either its
// own first occurrence or another key's. Only slots that were just written are read, so they are
// never cleared.
//
// The keys at place_of(0) up to place_of(count) have their slots in `firsts`. Returns how many
// lost.
template <bool kSlotsAreFar, class PlaceOf>
HWY_INLINE size_t Contest(const uint64_t* keys, size_t count, PlaceOf place_of, uint32_t* firsts,
                          uint32_t* losers, uint32_t* slots) {
  constexpr size_t kAhead = 48;
  Unrolled(count, [=](size_t step) ROWMILL_INLINE {
    const size_t n = count - 1 - step;
    if (kSlotsAreFar && n >= kAhead) Prefetch(slots + firsts[place_of(n - kAhead)]);
    slots[firsts[place_of(n)]] = static_cast<uint32_t>(place_of(n));
  });
  size_t lost = 0;
  if constexpr (kSlotsAreFar) {
    // Short passes without a branch keep many cache misses on their way.
    Unrolled(count,
             [=](size_t n) ROWMILL_INLINE { firsts[place_of(n)] = slots[firsts[place_of(n)]]; });
    Unrolled(count, [=, &lost](size_t n) ROWMILL_INLINE {
      const size_t i = place_of(n);
      losers[lost] = static_cast<uint32_t>(i);
      lost += keys[firsts[i]] != keys[i] ? 1 : 0;
    });
  } else {
    Unrolled(count, [=, &lost](size_t n) ROWMILL_INLINE {
      const size_t i = place_of(n);
      const uint32_t first = firsts[i] = slots[firsts[i]];
      if (HWY_UNLIKELY(keys[first] != keys[i])) losers[lost++] = static_cast<uint32_t>(i);
    });
  }
  return lost;
}

void FindFirsts(std::span<const uint64_t> keys, uint32_t* firsts, uint32_t* losers,
                uint32_t* slots) {
  constexpr size_t kNearSlots = 1 << 16;
  const auto everyone = [](size_t n) ROWMILL_INLINE { return n; };
  const auto loser = [losers](size_t n) ROWMILL_INLINE { return losers[n]; };
  HashQuickly(keys, firsts);
  size_t left = SlotsFor(keys.size()) > kNearSlots
                    ? Contest<true>(keys.data(), keys.size(), everyone, firsts, losers, slots)
                    : Contest<false>(keys.data(), keys.size(), everyone, firsts, losers, slots);
  // The few losers go round again, with another hash each time.
  for (uint64_t round = 1; left != 0; ++round) {
    const uint64_t multiplier = Mix(round) | 1;
    const int shift = 64 - BitsOf(SlotsFor(left));
    for (const uint32_t i : std::span(losers, left))
      firsts[i] = static_cast<uint32_t>(keys[i] * multiplier >> shift);
    left = Contest<false>(keys.data(), left, loser, firsts, losers, slots);
  }
}

size_t NumberFirsts(std::span<uint32_t> firsts, uint32_t* occurrences, uint32_t* numbers) {
  const Octet d;
  uint32_t* end = occurrences;
  auto base = hn::Zero(d);
  size_t i = 0;
  for (; i + 8 <= firsts.size(); i += 8, base = hn::Add(base, hn::Set(d, 8))) {
    uint8_t are_new = 0;
    for (uint32_t lane = 0; lane < 8; lane += kOctetLanes) {
      const auto own_places = hn::Add(base, hn::Iota(d, lane));
      const uint64_t bits = MaskBits(d, hn::Eq(hn::LoadU(d, &firsts[i + lane]), own_places));
      are_new |= static_cast<uint8_t>(bits << lane);
    }
    end = ListSetBits(are_new, base, end);
  }
  for (; i < firsts.size(); ++i) {
    *end = static_cast<uint32_t>(i);
    end += firsts[i] == i ? 1 : 0;
  }
  const auto count = static_cast<size_t>(end - occurrences);
  if (count == firsts.size()) return count;
  Unrolled(count,
           [=](size_t n) ROWMILL_INLINE { numbers[occurrences[n]] = static_cast<uint32_t>(n); });
  Unrolled(firsts.size(), [=](size_t n) ROWMILL_INLINE { firsts[n] = numbers[firsts[n]]; });
  return count;
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(FindFirsts);
HWY_EXPORT(NumberFirsts);

size_t SlotsFor(size_t keys) {
  constexpr size_t kFewKeys = 8192;
  return std::bit_ceil(
      std::clamp<size_t>(std::max(std::min(keys, kFewKeys) * 8, keys * 2), 8, size_t{1} << 32));
}

void FindFirsts(std::span<const uint64_t> keys, uint32_t* firsts, uint32_t* scratch,
                uint32_t* slots) {
  HWY_DYNAMIC_DISPATCH(FindFirsts)(keys, firsts, scratch, slots);
}

void FindFirstsOfSmall(std::span<const uint64_t> keys, uint32_t* firsts, uint32_t* slots) {
  constexpr size_t kAhead = 48;
  for (size_t i = keys.size(); i-- > 0;) {
    if (i >= kAhead) Prefetch(slots + keys[i - kAhead]);
    slots[keys[i]] = static_cast<uint32_t>(i);
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < keys.size(); ++i) firsts[i] = slots[keys[i]];
}

size_t NumberFirsts(std::span<uint32_t> firsts, uint32_t* occurrences, uint32_t* scratch) {
  return HWY_DYNAMIC_DISPATCH(NumberFirsts)(firsts, occurrences, scratch);
}

}  // namespace rowmill::kernels
#endif
