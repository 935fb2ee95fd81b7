#include "kernels/contrast.h"

#include <algorithm>
#include <array>

#include "base/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/contrast.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

constexpr size_t kLanes = hn::MaxLanes(Wide());
// Pairs are taken this many at a time, so that the anchor is loaded once for them.
constexpr size_t kGroup = 4;

template <class D, size_t kCount>
HWY_INLINE hn::Vec<D> Polynomial(D d, hn::Vec<D> x, const std::array<float, kCount>& from_highest) {
  auto sum = hn::Set(d, from_highest[0]);
  for (size_t i = 1; i < kCount; ++i) sum = hn::MulAdd(sum, x, hn::Set(d, from_highest[i]));
  return sum;
}

// For x <= 0, to a few parts in ten million. It stops falling at e^-80.
template <class D>
HWY_INLINE hn::Vec<D> ExpOfNegative(D d, hn::Vec<D> x) {
  const hn::RebindToSigned<D> ints;
  x = hn::IfThenElse(hn::Lt(x, hn::Set(d, -80)), hn::Set(d, -80), x);
  const auto round =
      hn::Set(d, 0x1.8p23F);  // Adding it leaves the nearest integer in the low bits.
  const auto shifted = hn::MulAdd(x, hn::Set(d, 1.44269504F), round);
  const auto n = hn::Sub(shifted, round);
  const auto r =
      hn::MulAdd(n, hn::Set(d, 2.12194440e-4F), hn::MulAdd(n, hn::Set(d, -0.693359375F), x));
  const auto power = hn::ShiftLeft<23>(hn::Add(hn::BitCast(ints, shifted), hn::Set(ints, 127)));
  constexpr std::array kTaylor = {1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1.0F, 1.0F};
  return hn::Mul(Polynomial(d, r, kTaylor), hn::BitCast(d, power));
}

// log(1 + t) for t from 0 to 1, by the series for 2 atanh(t / (2 + t)).
template <class D>
HWY_INLINE hn::Vec<D> LogOfOnePlus(D d, hn::Vec<D> t) {
  const auto s = hn::Div(t, hn::Add(t, hn::Set(d, 2)));
  return hn::Mul(s,
                 Polynomial(d, hn::Mul(s, s),
                            std::array{2 / 11.0F, 2 / 9.0F, 2 / 7.0F, 2 / 5.0F, 2 / 3.0F, 2.0F}));
}

HWY_INLINE void DotGroup(const float* anchor, const float* const* partners, size_t width,
                         float* dots) {
  const Wide d;
  const size_t whole = width / kLanes * kLanes;
  hn::Vec<Wide> sums[kGroup];
  for (auto& sum : sums) sum = hn::Zero(d);
  for (size_t i = 0; i < whole; i += kLanes) {
    const auto a = hn::LoadU(d, anchor + i);
    for (size_t p = 0; p < kGroup; ++p)
      sums[p] = hn::MulAdd(a, hn::LoadU(d, partners[p] + i), sums[p]);
  }
  for (size_t p = 0; p < kGroup; ++p) {
    dots[p] = hn::GetLane(hn::SumOfLanes(d, sums[p]));
    for (size_t i = whole; i < width; ++i) dots[p] += anchor[i] * partners[p][i];
  }
}

// Takes one anchor's pairs through the loss. The lists are padded with pairs whose factor is 0.
class AnchorPairs {
 public:
  void Gather(const PairSide& side, Bags pairs, size_t anchor) {
    const size_t first = pairs.offsets[anchor];
    count_ = pairs.offsets[anchor + 1] - first;
    const size_t padded = RoundUp(count_, 8);
    if (padded > values_.size()) {
      values_.resize(padded);
      gradients_.resize(padded);
      factors_.resize(padded);
      slopes_.resize(padded);
    }
    for (size_t p = 0; p < count_; ++p) {
      const uint32_t partner = pairs.positions[first + p];
      values_[p] = side.values[side.rows[partner]];
      gradients_[p] = side.gradients[side.slots[partner]];
      factors_[p] = pairs.factors[first + p];
    }
    for (size_t p = count_; p < padded; ++p) {
      values_[p] = values_[0];
      factors_[p] = slopes_[p] = 0;
    }
  }

  float Loss(const float* anchor, size_t width, float scale) {
    for (size_t p = 0; p < count_; p += kGroup) DotGroup(anchor, &values_[p], width, &slopes_[p]);
    return SumOver(RoundUp(count_, 8), [&](auto d, size_t p) ROWMILL_INLINE {
      const auto factor = hn::LoadU(d, &factors_[p]);
      const auto one = hn::Set(d, 1);
      // The margin is positive where the pair is on its right side.
      const auto margin = hn::Xor(hn::LoadU(d, &slopes_[p]), hn::And(factor, hn::SignBit(d)));
      const auto tail = ExpOfNegative(d, hn::Neg(hn::Abs(margin)));
      const auto wrong =
          hn::Div(hn::IfThenElse(hn::Gt(margin, hn::Zero(d)), tail, one), hn::Add(one, tail));
      hn::StoreU(hn::Mul(hn::Mul(wrong, factor), hn::Set(d, -scale)), d, &slopes_[p]);
      return hn::Mul(hn::Abs(factor), hn::Sub(LogOfOnePlus(d, tail), hn::Min(hn::Zero(d), margin)));
    });
  }

  // A strip of the anchor and of its gradient stays in registers while the partners pass by.
  void Backward(const float* anchor, size_t width, float* gradient) const {
    const auto strip = [&]<size_t kVectors>(auto d, size_t first) ROWMILL_INLINE {
      constexpr size_t kStep = hn::MaxLanes(decltype(d)());
      hn::Vec<decltype(d)> own[kVectors];
      hn::Vec<decltype(d)> sums[kVectors];
      for (size_t v = 0; v < kVectors; ++v) {
        own[v] = hn::LoadU(d, anchor + first + v * kStep);
        sums[v] = hn::Zero(d);
      }
      const float* const* values = values_.data();
      float* const* gradients = gradients_.data();
      const float* slopes = slopes_.data();
      for (size_t p = 0, count = count_; p < count; ++p) {
        const auto slope = hn::Set(d, slopes[p]);
        const float* from = values[p] + first;
        float* to = gradients[p] + first;
        for (size_t v = 0; v < kVectors; ++v) {
          sums[v] = hn::MulAdd(slope, hn::LoadU(d, from + v * kStep), sums[v]);
          hn::StoreU(hn::MulAdd(slope, own[v], hn::LoadU(d, to + v * kStep)), d, to + v * kStep);
        }
      }
      for (size_t v = 0; v < kVectors; ++v) {
        float* to = gradient + first + v * kStep;
        hn::StoreU(hn::Add(hn::LoadU(d, to), sums[v]), d, to);
      }
    };
    constexpr size_t kStrip = 4;
    size_t i = 0;
    for (; i + kStrip * kLanes <= width; i += kStrip * kLanes)
      strip.template operator()<kStrip>(Wide(), i);
    for (; i + kLanes <= width; i += kLanes) strip.template operator()<1>(Wide(), i);
    for (; i < width; ++i) strip.template operator()<1>(Single(), i);
  }

 private:
  size_t count_ = 0;
  Buffer<const float*> values_;
  Buffer<float*> gradients_;
  Buffer<float> factors_;
  Buffer<float> slopes_;  // At first, the dot products.
};

double Contrast(const PairSide& anchors, size_t count, const PairSide& partners, Bags pairs,
                float scale) {
  thread_local AnchorPairs scratch;
  AnchorPairs& list = scratch;
  const size_t width = anchors.values.cols;
  double loss = 0;
  for (size_t i = 0; i < count; ++i) {
    const float* anchor = anchors.values[anchors.rows[i]];
    list.Gather(partners, pairs, i);
    loss += list.Loss(anchor, width, scale);
    list.Backward(anchor, width, anchors.gradients[anchors.slots[i]]);
  }
  return loss;
}

double SoftmaxOfFirst(Matrix logits) {
  double loss = 0;
  for (size_t r = 0; r < logits.rows; ++r) {
    float* row = logits[r];
    const float first = row[0];
    auto tops = hn::Set(Wide(), first);
    size_t i = 0;
    for (; i + kLanes <= logits.cols; i += kLanes) tops = hn::Max(tops, hn::LoadU(Wide(), row + i));
    float top = hn::GetLane(hn::MaxOfLanes(Wide(), tops));
    for (; i < logits.cols; ++i) top = std::max(top, row[i]);
    const float sum = SumOver(logits.cols, [&](auto d, size_t j) ROWMILL_INLINE {
      const auto power = ExpOfNegative(d, hn::Sub(hn::LoadU(d, row + j), hn::Set(d, top)));
      hn::StoreU(power, d, row + j);
      return power;
    });
    ForEachVector(logits.cols, [&](auto d, size_t j) ROWMILL_INLINE {
      hn::StoreU(hn::Mul(hn::LoadU(d, row + j), hn::Set(d, 1 / sum)), d, row + j);
    });
    loss += std::isnan(sum) ? sum : top - first + Log(sum);
  }
  return loss;
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(Contrast);
HWY_EXPORT(SoftmaxOfFirst);

double Contrast(const PairSide& anchors, size_t count, const PairSide& partners, Bags pairs,
                float scale) {
  return HWY_DYNAMIC_DISPATCH(Contrast)(anchors, count, partners, pairs, scale);
}

double SoftmaxOfFirst(Matrix logits) { return HWY_DYNAMIC_DISPATCH(SoftmaxOfFirst)(logits); }

}  // namespace rowmill::kernels
#endif
