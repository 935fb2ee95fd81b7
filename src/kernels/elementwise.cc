#include "kernels/elementwise.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

void Add(ConstMatrix a, Matrix out) {
  for (size_t row = 0; row < out.rows; ++row) AddVector(a[row], out.cols, out[row]);
}

void AddTimes(ConstMatrix a, ConstMatrix b, Matrix out) {
  for (size_t row = 0; row < out.rows; ++row) {
    ForEachVector(out.cols, [&](auto d, size_t i) ROWMILL_INLINE {
      float* to = out[row] + i;
      hn::StoreU(hn::MulAdd(hn::LoadU(d, a[row] + i), hn::LoadU(d, b[row] + i), hn::LoadU(d, to)),
                 d, to);
    });
  }
}

void ReluBackward(ConstMatrix output, Matrix gradient) {
  for (size_t row = 0; row < output.rows; ++row) {
    ForEachVector(output.cols, [&](auto d, size_t i) ROWMILL_INLINE {
      const auto active = hn::Gt(hn::LoadU(d, output[row] + i), hn::Zero(d));
      hn::StoreU(hn::IfThenElseZero(active, hn::LoadU(d, gradient[row] + i)), d, gradient[row] + i);
    });
  }
}

bool AllFinite(std::span<const float> values) {
  // x - x is +0, with no bit set, if x is finite, and otherwise NaN.
  const Full d;
  auto bits = hn::Zero(d);
  size_t i = 0;
  for (; i + hn::Lanes(d) <= values.size(); i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, values.data() + i);
    bits = hn::Or(bits, hn::Sub(x, x));
  }
  bool finite = hn::AllTrue(d, hn::Eq(bits, hn::Zero(d)));
  for (; i < values.size(); ++i) finite &= std::isfinite(values[i]);
  return finite;
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(Add);
HWY_EXPORT(AddTimes);
HWY_EXPORT(ReluBackward);
HWY_EXPORT(AllFinite);

void Zero(Matrix out) {
  if (out.cols == out.stride) out = {out.data, 1, out.rows * out.cols};
  for (size_t row = 0; row < out.rows; ++row) std::fill_n(out[row], out.cols, 0.0F);
}

void Copy(ConstMatrix from, Matrix to) {
  for (size_t row = 0; row < to.rows && to.cols != 0; ++row)
    std::copy_n(from[row], to.cols, to[row]);
}

void Add(ConstMatrix a, Matrix out) { HWY_DYNAMIC_DISPATCH(Add)(a, out); }

void AddTimes(ConstMatrix a, ConstMatrix b, Matrix out) {
  HWY_DYNAMIC_DISPATCH(AddTimes)(a, b, out);
}

void ReluBackward(ConstMatrix output, Matrix gradient) {
  HWY_DYNAMIC_DISPATCH(ReluBackward)(output, gradient);
}

bool AllFinite(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(AllFinite)(values); }

}  // namespace rowmill::kernels
#endif
