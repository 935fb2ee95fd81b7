#include "kernels/count_features.h"

#include <algorithm>
#include <bit>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/count_features.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

// As rowmill::Log, to the precision of a float. That of 1 is exactly 0.
template <class D>
HWY_INLINE hn::Vec<D> LogOf(D d, hn::Vec<D> x) {
  const hn::RebindToSigned<D> i;
  const auto bits = hn::BitCast(i, x);
  const auto lowest = hn::Set(i, std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2));
  const auto exponent = hn::ShiftRight<23>(hn::Sub(bits, lowest));
  const auto m = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const auto s = hn::Div(hn::Sub(m, hn::Set(d, 1)), hn::Add(m, hn::Set(d, 1)));
  auto series = hn::Set(d, 2.0F / 9);
  for (const float factor : {2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F})
    series = hn::MulAdd(series, hn::Mul(s, s), hn::Set(d, factor));
  return hn::MulAdd(hn::ConvertTo(d, exponent), hn::Set(d, std::numbers::ln2_v<float>),
                    hn::Mul(s, series));
}

template <class D>
HWY_INLINE hn::Vec<D> Lift(D d, CountPrior prior, hn::Vec<D> count, hn::Vec<D> sum) {
  if (!prior.is_rate) {
    const auto mean = hn::Div(sum, hn::Add(count, hn::Set(d, prior.examples)));
    return hn::Min(hn::Max(mean, hn::Set(d, -10)), hn::Set(d, 10));
  }
  const auto over_prior = [&](hn::Vec<D> examples, float share) ROWMILL_INLINE {
    return hn::MulAdd(hn::Max(examples, hn::Zero(d)), hn::Set(d, 1 / (prior.examples * share)),
                      hn::Set(d, 1));
  };
  return LogOf(
      d, hn::Div(over_prior(sum, prior.mean), over_prior(hn::Sub(count, sum), 1 - prior.mean)));
}

// Rows are too short to fill a vector, so a block of them is turned into columns.
void CountFeatures(ConstMatrix counts, std::span<const CountPrior> priors, Matrix out) {
  constexpr size_t kRows = 256;
  float seen[kRows];
  float sums[kRows];
  float most[kRows];
  for (size_t first = 0; first < out.rows; first += kRows) {
    const size_t rows = std::min(kRows, out.rows - first);
    std::fill_n(most, rows, 0);
    for (size_t output = 0; output < priors.size(); ++output) {
      for (size_t i = 0; i < rows; ++i) {
        seen[i] = counts[first + i][2 * output];
        sums[i] = counts[first + i][2 * output + 1];
      }
      ForEachVector(rows, [&](auto d, size_t i) ROWMILL_INLINE {
        const auto count = hn::LoadU(d, seen + i);
        hn::StoreU(hn::Max(count, hn::LoadU(d, most + i)), d, most + i);
        hn::StoreU(Lift(d, priors[output], count, hn::LoadU(d, sums + i)), d, sums + i);
      });
      for (size_t i = 0; i < rows; ++i) out[first + i][2 + output] = sums[i];
    }
    ForEachVector(rows, [&](auto d, size_t i) ROWMILL_INLINE {
      const auto count = hn::Min(hn::LoadU(d, most + i), hn::Set(d, kMostCount / 2));
      const auto logarithm = LogOf(d, hn::Add(count, hn::Set(d, 1)));
      hn::StoreU(hn::Mul(logarithm, hn::Set(d, 0.25F)), d, seen + i);
      hn::StoreU(hn::Min(count, hn::Set(d, 1)), d, most + i);
    });
    for (size_t i = 0; i < rows; ++i) {
      out[first + i][0] = seen[i];
      out[first + i][1] = most[i];
    }
  }
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(CountFeatures);

void CountFeatures(ConstMatrix counts, std::span<const CountPrior> priors, Matrix out) {
  HWY_DYNAMIC_DISPATCH(CountFeatures)(counts, priors, out);
}

}  // namespace rowmill::kernels
#endif
