#include "kernels/unit_vectors.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/unit_vectors.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE float SumOfProducts(const float* a, const float* b, size_t size) {
  return SumOver(size, [=](auto d, size_t i) ROWMILL_INLINE {
    return hn::Mul(hn::LoadU(d, a + i), hn::LoadU(d, b + i));
  });
}

void Normalise(Matrix rows, float* factors) {
  constexpr float kLeastSquare = 1e-24F;
  for (size_t r = 0; r < rows.rows; ++r) {
    float* row = rows[r];
    const float square = SumOfProducts(row, row, rows.cols);
    // A length that has overflowed gives NaN, so that it is noticed.
    const float factor = square < kLeastSquare ? 0 : std::sqrt(square) / square;
    if (factors != nullptr) factors[r] = factor;
    ForEachVector(rows.cols, [=](auto d, size_t i) ROWMILL_INLINE {
      hn::StoreU(hn::Mul(hn::LoadU(d, row + i), hn::Set(d, factor)), d, row + i);
    });
  }
}

void NormaliseBackward(ConstMatrix units, const float* factors, Matrix gradients) {
  for (size_t r = 0; r < units.rows; ++r) {
    const float* unit = units[r];
    float* gradient = gradients[r];
    const float along = SumOfProducts(unit, gradient, units.cols);
    const float factor = factors[r];
    ForEachVector(units.cols, [=](auto d, size_t i) ROWMILL_INLINE {
      const auto across =
          hn::NegMulAdd(hn::Set(d, along), hn::LoadU(d, unit + i), hn::LoadU(d, gradient + i));
      hn::StoreU(hn::Mul(across, hn::Set(d, factor)), d, gradient + i);
    });
  }
}

size_t FindAbove(std::span<const float> values, size_t first, float threshold) {
  const Full d;
  for (; first + 4 * kFullLanes <= values.size(); first += 4 * kFullLanes) {
    const auto load = [&](size_t i)
                          ROWMILL_INLINE { return hn::LoadU(d, &values[first + i * kFullLanes]); };
    const auto most = hn::Max(hn::Max(load(0), load(1)), hn::Max(load(2), load(3)));
    if (!hn::AllFalse(d, hn::Gt(most, hn::Set(d, threshold)))) break;
  }
  while (first < values.size() && !(values[first] > threshold)) ++first;
  return first;
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(Normalise);
HWY_EXPORT(NormaliseBackward);
HWY_EXPORT(FindAbove);

void Normalise(Matrix rows, float* factors) { HWY_DYNAMIC_DISPATCH(Normalise)(rows, factors); }

void NormaliseBackward(ConstMatrix units, const float* factors, Matrix gradients) {
  HWY_DYNAMIC_DISPATCH(NormaliseBackward)(units, factors, gradients);
}

size_t FindAbove(std::span<const float> values, size_t first, float threshold) {
  return HWY_DYNAMIC_DISPATCH(FindAbove)(values, first, threshold);
}

}  // namespace rowmill::kernels
#endif
