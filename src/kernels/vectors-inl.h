// Helpers for kernels. Included once for each target, after <hwy/highway.h>.
#if defined(ROWMILL_KERNELS_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWMILL_KERNELS_VECTORS_INL_H
#undef ROWMILL_KERNELS_VECTORS_INL_H
#else
#define ROWMILL_KERNELS_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/math.h"
#include "base/memory.h"

// For lambdas in kernels.
#define ROWMILL_INLINE HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Full = hn::ScalableTag<float>;
inline constexpr size_t kFullLanes = hn::MaxLanes(Full());
// Sums across a vector take at most eight floats, so that AVX2 and AVX-512 add in the same order.
using Wide = hn::CappedTag<float, 8>;
inline constexpr size_t kWideLanes = hn::MaxLanes(Wide());
using Single = hn::CappedTag<float, 1>;

// Calls step(tag, i) to cover [0, n) with whole vectors, then with single floats. What follows in
// memory may be another thread's, so it is not touched.
template <class Step>
HWY_INLINE void ForEachVector(size_t n, const Step& step) {
  for (size_t i = 0; i < n / kFullLanes * kFullLanes; i += kFullLanes) step(Full(), i);
  if constexpr (kFullLanes > kWideLanes) {
    if (n % kFullLanes >= kWideLanes) step(Wide(), n / kFullLanes * kFullLanes);
  }
  for (size_t i = n / kWideLanes * kWideLanes; i < n; ++i) step(Single(), i);
}

// The sum of a vector's lanes, by adding its halves. Highway's SumOfLanes adds in an order that
// differs between its versions, which would give each build its own digest.
template <class D>
HWY_INLINE float SumLanes(D /*d*/, hn::Vec<D> v) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    return SumLanes(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
#endif
  return hn::GetLane(v);
}

// The sum of term(tag, i) over [0, n).
template <class Term>
HWY_INLINE float SumOver(size_t n, const Term& term) {
  const size_t whole = n / kWideLanes * kWideLanes;
  auto sums = hn::Zero(Wide());
  for (size_t i = 0; i < whole; i += kWideLanes) sums = hn::Add(sums, term(Wide(), i));
  float sum = SumLanes(Wide(), sums);
  for (size_t i = whole; i < n; ++i) sum += hn::GetLane(term(Single(), i));
  return sum;
}

// Calls body(width), with the default models' widths as constants so that their loops unroll.
template <class Body>
HWY_INLINE void WithWidth(size_t width, const Body& body) {
  switch (width) {
    case 1:
      return body(std::integral_constant<size_t, 1>());
    case 2:
      return body(std::integral_constant<size_t, 2>());
    case 3:
      return body(std::integral_constant<size_t, 3>());
    case 16:
      return body(std::integral_constant<size_t, 16>());
    case 17:
      return body(std::integral_constant<size_t, 17>());
    default:
      return body(width);
  }
}

// Prefetches the rows that a loop is about to visit. It keeps about as many cache lines on their
// way as it takes to hide a busy machine's memory.
template <class AddressOf>
class RowsAhead {
 public:
  HWY_INLINE RowsAhead(size_t rows, size_t floats, const AddressOf& address_of)
      : address_of_(address_of),
        rows_(rows),
        bytes_(floats * sizeof(float)),
        distance_(std::max<size_t>(128 / DivideUp(bytes_ + kCacheLine / 2, kCacheLine), 4)) {
    for (size_t row = 0; row < std::min(distance_, rows); ++row) Fetch(row);
  }

  HWY_INLINE void Reach(size_t row) const {
    if (row + distance_ < rows_) Fetch(row + distance_);
  }

 private:
  HWY_INLINE void Fetch(size_t row) const {
    // A row of one or two floats never straddles a line.
    bytes_ <= 8 ? Prefetch(address_of_(row)) : Prefetch(address_of_(row), bytes_);
  }

  AddressOf address_of_;
  size_t rows_;
  size_t bytes_;
  size_t distance_;
};

// A bit for each lane of `mask`. Kernels use this in place of StoreMaskBits.
template <class D>
HWY_INLINE uint64_t MaskBits(D d, hn::Mask<D> mask) {
#if HWY_TARGET <= HWY_AVX3 && HWY_COMPILER_GCC_ACTUAL
  // GCC merges a comparison with the widening of its mask, and may then spill the narrow mask and
  // read it back wide (GCC bug 117159). This keeps the two apart.
  asm("" : "+k"(mask.raw));
#endif
  uint64_t bits = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

// Unlike Max, this lets a NaN through to be noticed.
template <class D>
HWY_INLINE hn::Vec<D> Relu(D d, hn::Vec<D> x) {
  return hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), x);
}

// to[0, n) += from[0, n)
HWY_INLINE void AddVector(const float* from, size_t n, float* to) {
  ForEachVector(n, [&](auto d, size_t i) ROWMILL_INLINE {
    hn::StoreU(hn::Add(hn::LoadU(d, to + i), hn::LoadU(d, from + i)), d, to + i);
  });
}

// to[0, n) += scale * from[0, n)
HWY_INLINE void AddScaledVector(float scale, const float* from, size_t n, float* to) {
  ForEachVector(n, [&](auto d, size_t i) ROWMILL_INLINE {
    hn::StoreU(hn::MulAdd(hn::Set(d, scale), hn::LoadU(d, from + i), hn::LoadU(d, to + i)), d,
               to + i);
  });
}

HWY_INLINE void CopyVector(const float* from, size_t n, float* to) {
  ForEachVector(
      n, [&](auto d, size_t i) ROWMILL_INLINE { hn::StoreU(hn::LoadU(d, from + i), d, to + i); });
}

}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
