#include "kernels/dropout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dropout.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

// Each entry gets a random byte. Many rows' are drawn before any is used: a vector cannot be loaded
// from words that are still being stored.
void Dropout(double share, Random random, Matrix values) {
  constexpr size_t kWordsAtOnce = 512;
  const int32_t threshold = DropoutThreshold(share);
  if (threshold == 0) return;
  const float scale = DropoutScale(share);
  const size_t words = DivideUp(values.cols, sizeof(uint64_t));
  const size_t most = DivideUp(kWordsAtOnce, words);
  thread_local Buffer<uint64_t> buffer;
  buffer.resize(most * words);
  uint64_t* const drawn = buffer.data();
  for (size_t first = 0; first < values.rows; first += most) {
    const size_t rows = std::min(most, values.rows - first);
    for (size_t i = 0; i < rows * words; ++i) drawn[i] = random.At(first * words + i);
    for (size_t row = 0; row < rows; ++row) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(drawn + row * words);
      float* const out = values[first + row];
      ForEachVector(values.cols, [=](auto d, size_t i) ROWMILL_INLINE {
        const hn::Rebind<int32_t, decltype(d)> ints;
        const auto draws =
            hn::PromoteTo(ints, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), bytes + i));
        const auto is_dropped = hn::RebindMask(d, hn::Lt(draws, hn::Set(ints, threshold)));
        const auto factors = hn::IfThenZeroElse(is_dropped, hn::Set(d, scale));
        hn::StoreU(hn::Mul(hn::LoadU(d, out + i), factors), d, out + i);
      });
    }
  }
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(Dropout);

void Dropout(double share, Random random, Matrix values) {
  HWY_DYNAMIC_DISPATCH(Dropout)(share, random, values);
}

}  // namespace rowmill::kernels
#endif
