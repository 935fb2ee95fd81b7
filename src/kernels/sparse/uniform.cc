#include "kernels/sparse/uniform.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse/uniform.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

// Many rows' bits are drawn before any is converted: a vector cannot be loaded from words that are
// still being stored.
void FillUniform(Random random, const uint64_t* keys, std::span<const uint32_t> places, float scale,
                 Matrix out) {
  constexpr size_t kDrawsInWord = sizeof(uint64_t) / sizeof(int16_t);
  constexpr size_t kDrawsAtOnce = 2048;
  const float unit = scale * 0x1p-15F;
  thread_local Buffer<int16_t> buffer;
  WithWidth(out.cols, [=](auto width) ROWMILL_INLINE {
    const size_t words = DivideUp(width, kDrawsInWord);
    const size_t stride = words * kDrawsInWord;
    const size_t most = DivideUp(kDrawsAtOnce, stride);
    buffer.resize(most * stride);
    int16_t* const draws = buffer.data();
    for (size_t first = 0; first < places.size(); first += most) {
      const std::span some = places.subspan(first, std::min(most, places.size() - first));
      for (size_t n = 0; n < some.size(); ++n) {
        const Random own = random.For(keys[some[n]]);
        for (size_t word = 0; word < words; ++word) {
          const uint64_t bits = own.At(word);
          hwy::CopyBytes<sizeof bits>(&bits, draws + n * stride + word * kDrawsInWord);
        }
      }
      for (size_t n = 0; n < some.size(); ++n) {
        float* const row = out[some[n]];
        ForEachVector(width, [&](auto d, size_t i) ROWMILL_INLINE {
          const auto narrow = hn::LoadU(hn::Rebind<int16_t, decltype(d)>(), draws + n * stride + i);
          const auto wide =
              hn::ConvertTo(d, hn::PromoteTo(hn::Rebind<int32_t, decltype(d)>(), narrow));
          hn::StoreU(hn::Mul(hn::Add(wide, hn::Set(d, 0.5F)), hn::Set(d, unit)), d, row + i);
        });
      }
    }
  });
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(FillUniform);

void FillUniform(Random random, const uint64_t* keys, std::span<const uint32_t> places, float scale,
                 Matrix out) {
  HWY_DYNAMIC_DISPATCH(FillUniform)(random, keys, places, scale, out);
}

}  // namespace rowmill::kernels
#endif
