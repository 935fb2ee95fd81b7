// Included once for each target.
#if defined(ROWMILL_KERNELS_SET_BITS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWMILL_KERNELS_SET_BITS_INL_H
#undef ROWMILL_KERNELS_SET_BITS_INL_H
#else
#define ROWMILL_KERNELS_SET_BITS_INL_H
#endif

#include <array>
#include <cstdint>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {

using Octet = hn::CappedTag<uint32_t, 8>;
inline constexpr size_t kOctetLanes = hn::MaxLanes(Octet());

inline constexpr auto kSetBits = [] {
  std::array<std::array<uint8_t, 8>, 256> places{};
  for (size_t byte = 0; byte < places.size(); ++byte) {
    for (uint8_t bit = 0, count = 0; bit < 8; ++bit) {
      if ((byte >> bit & 1) != 0) places[byte][count++] = bit;
    }
  }
  return places;
}();

// Writes base + i for each set bit i of `byte`, and returns the end of those. There is no branch:
// it always writes eight entries.
HWY_INLINE uint32_t* ListSetBits(uint8_t byte, hn::Vec<Octet> base, uint32_t* out) {
  const Octet d;
  for (size_t i = 0; i < 8; i += kOctetLanes) {
    const auto places = hn::LoadU(hn::Rebind<uint8_t, Octet>(), &kSetBits[byte][i]);
    hn::StoreU(hn::Add(base, hn::PromoteTo(d, places)), d, out + i);
  }
  return out + hwy::PopCount(byte);
}

}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
