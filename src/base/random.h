// Random numbers that are the same on any number of threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/hash.h"

namespace rowmill {

// What a stream of random numbers decides. Saved models depend on the values.
enum class Purpose : uint64_t {
  kInitialRow = 1,
  kShuffle = 2,
  kHoldOut = 3,
  kGenerate = 4,
  kNeighbours = 5,
  kLayer = 6,
  kWalk = 7,
  kNegatives = 8,
  kDropout = 9,
  kGraphStep = 10,
  kRounding = 11,
  kSplits = 12,
  kSteps = 13,
  kSample = 14,
  kHistory = 15,
};

// Counter-based random numbers: draw i depends only on the coordinates given here and on i, never
// on who else has drawn.
class Random {
 public:
  template <class... Coordinates>
  explicit constexpr Random(uint64_t seed, Purpose purpose, Coordinates... coordinates) {
    Absorb(seed);
    Absorb(static_cast<uint64_t>(purpose));
    (Absorb(static_cast<uint64_t>(coordinates)), ...);
  }

  // As if it had been given one more coordinate.
  constexpr Random For(uint64_t coordinate) const {
    Random longer = *this;
    longer.Absorb(coordinate);
    return longer;
  }

  constexpr uint64_t At(uint64_t index) const { return Mix(key_ + (index + 1) * kGolden); }
  constexpr uint64_t Next() { return At(counter_++); }
  // In [0, n).
  constexpr uint64_t Below(uint64_t n) { return ScaleTo(Next(), n); }
  // In [0, 1).
  constexpr double Uniform() { return static_cast<double>(Next() >> 11) * 0x1p-53; }

  // Mean 0, variance 1: a sum of twelve uniform values, which needs no maths library.
  constexpr double Normal() {
    uint64_t sum = 0;
    for (int draw = 0; draw < 3; ++draw) {
      const uint64_t bits = Next();
      for (int shift = 0; shift < 64; shift += 16) sum += (bits >> shift) & 0xffff;
    }
    return static_cast<double>(sum + 6) * 0x1p-16 - 6;
  }

  template <class T>
  void Shuffle(std::span<T> items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[Below(i)]);
  }

 private:
  static constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;

  constexpr void Absorb(uint64_t value) { key_ = Mix((key_ + kGolden) ^ value); }

  uint64_t key_ = 0;
  uint64_t counter_ = 0;
};

}  // namespace rowmill
