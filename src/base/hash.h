// Keys, checksums and digests in saved models depend on these functions. They must never change.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rowmill {

// A bijection in which every input bit affects every output bit (SplitMix64's finaliser).
constexpr uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// Maps a uniform 64-bit value to [0, n), keeping order.
constexpr uint64_t ScaleTo(uint64_t uniform, uint64_t n) {
  return static_cast<uint64_t>((static_cast<__uint128_t>(uniform) * n) >> 64);
}

inline uint64_t HashBytes(const void* data, size_t size, uint64_t seed = 0) {
  return XXH3_64bits_withSeed(data, size, seed);
}

inline uint64_t HashText(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

// XXH3-64 of bytes that arrive in pieces.
class Checksum {
 public:
  Checksum() { XXH3_64bits_reset(&state_); }
  void Add(const void* data, size_t size) { XXH3_64bits_update(&state_, data, size); }
  uint64_t value() const { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

}  // namespace rowmill
