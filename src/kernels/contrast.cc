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

// A dot product is so many interleaved sums, whatever the vector width. They are then added in a
// binary tree.
constexpr size_t kParts = 16;
// Pairs are taken this many at a time, so that the anchor is loaded once for them.
constexpr size_t kGroup = 4;
// So many anchors on a walk fit in the first-level cache with their partners.
constexpr size_t kAnchors = 8;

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

// Sets kParts sums for each of kGroup partners. `width` is a multiple of kParts.
HWY_INLINE void DotGroup(const float* anchor, const float* const* partners, size_t width,
                         float* parts) {
  constexpr size_t kVectors = kParts / kFullLanes;
  const Full d;
  hn::Vec<Full> sums[kGroup * kVectors];
  for (auto& sum : sums) sum = hn::Zero(d);
  for (size_t i = 0; i < width; i += kParts) {
    for (size_t v = 0; v < kVectors; ++v) {
      const size_t at = i + v * kFullLanes;
      const auto own = hn::LoadU(d, anchor + at);
      for (size_t p = 0; p < kGroup; ++p) {
        auto& sum = sums[p * kVectors + v];
        sum = hn::MulAdd(own, hn::LoadU(d, partners[p] + at), sum);
      }
    }
  }
  for (size_t v = 0; v < kGroup * kVectors; ++v) hn::Store(sums[v], d, parts + v * kFullLanes);
}

// values[i] = values[2 i] + values[2 i + 1], for whole vectors.
HWY_INLINE void AddNeighbours(float* values, size_t count) {
  const Full d;
  for (size_t i = 0; i < count; i += kFullLanes) {
    const auto low = hn::Load(d, values + 2 * i);
    const auto high = hn::Load(d, values + 2 * i + kFullLanes);
#if HWY_TARGET == HWY_SCALAR
    hn::Store(hn::Add(low, high), d, values + i);
#else
    hn::Store(hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low)), d, values + i);
#endif
  }
}

// Takes the pairs of a few anchors through the loss. They are numbered from 0 across the anchors.
class PairBlock {
 public:
  void Gather(const PairSide& side, Bags pairs, size_t anchors) {
    offsets_ = pairs.offsets;
    count_ = offsets_[anchors] - offsets_[0];
    padded_ = RoundUp(count_, kParts);
    if (padded_ + kGroup > values_.size()) {
      values_.resize(padded_ + kGroup);
      gradients_.resize(values_.size());
      factors_.resize(values_.size());
      logit_gradients_.resize(values_.size() * kParts);
    }
    for (size_t p = 0; p < count_; ++p) {
      const uint32_t partner = pairs.positions[offsets_[0] + p];
      values_[p] = side.values[side.rows[partner]];
      gradients_[p] = side.gradients[side.slots[partner]];
    }
    std::fill_n(&values_[count_], kGroup, side.values.data);
    std::copy_n(pairs.factors + offsets_[0], count_, factors_.data());
    std::fill(factors_.data() + count_, factors_.data() + padded_, 0.0F);
  }

  // `side` starts at the block's first anchor.
  void Dot(const PairSide& side, size_t anchors) {
    const size_t width = side.values.cols;
    const size_t whole = width / kParts * kParts;
    float* const dots = logit_gradients_.data();
    // A group may run over into the next anchor's pairs, which then overwrite it.
    for (size_t i = 0; i < anchors; ++i) {
      for (size_t p = StartOf(i), end = StartOf(i + 1); p < end; p += kGroup)
        DotGroup(side.values[side.rows[i]], &values_[p], whole, dots + p * kParts);
    }
    std::fill(dots + count_ * kParts, dots + padded_ * kParts, 0.0F);
    for (size_t parts = kParts / 2; parts != 0; parts /= 2) AddNeighbours(dots, padded_ * parts);
    for (size_t i = 0; i < anchors && whole != width; ++i) {
      const float* anchor = side.values[side.rows[i]];
      for (size_t p = StartOf(i); p < StartOf(i + 1); ++p) {
        for (size_t col = whole; col < width; ++col) dots[p] += anchor[col] * values_[p][col];
      }
    }
  }

  float Loss(float scale) {
    float* const logit_gradients = logit_gradients_.data();
    float* const factors = factors_.data();  // They give way to the losses.
    const Full d;
    for (size_t p = 0; p < padded_; p += kFullLanes) {
      const auto factor = hn::Load(d, factors + p);
      const auto one = hn::Set(d, 1);
      // The margin is positive where the pair is on its right side.
      const auto margin =
          hn::Xor(hn::Load(d, logit_gradients + p), hn::And(factor, hn::SignBit(d)));
      const auto tail = ExpOfNegative(d, hn::Neg(hn::Abs(margin)));
      const auto wrong =
          hn::Div(hn::IfThenElse(hn::Gt(margin, hn::Zero(d)), tail, one), hn::Add(one, tail));
      const auto loss = hn::Sub(LogOfOnePlus(d, tail), hn::Min(hn::Zero(d), margin));
      hn::Store(hn::Mul(hn::Mul(wrong, factor), hn::Set(d, -scale)), d, logit_gradients + p);
      hn::Store(hn::Mul(hn::Abs(factor), loss), d, factors + p);
    }
    return SumOver(padded_,
                   [=](auto tag, size_t p) ROWMILL_INLINE { return hn::LoadU(tag, factors + p); });
  }

  // A strip of the anchor and of its gradient stays in registers while the partners pass by.
  void Backward(const PairSide& side, size_t i) const {
    const float* anchor = side.values[side.rows[i]];
    float* gradient = side.gradients[side.slots[i]];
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
      const float* logit_gradients = logit_gradients_.data();
      for (size_t p = StartOf(i), end = StartOf(i + 1); p < end; ++p) {
        const auto factor = hn::Set(d, logit_gradients[p]);
        const float* from = values[p] + first;
        float* to = gradients[p] + first;
        for (size_t v = 0; v < kVectors; ++v) {
          sums[v] = hn::MulAdd(factor, hn::LoadU(d, from + v * kStep), sums[v]);
          hn::StoreU(hn::MulAdd(factor, own[v], hn::LoadU(d, to + v * kStep)), d, to + v * kStep);
        }
      }
      for (size_t v = 0; v < kVectors; ++v) {
        float* to = gradient + first + v * kStep;
        hn::StoreU(hn::Add(hn::LoadU(d, to), sums[v]), d, to);
      }
    };
    size_t col = 0;
    const auto strips_of = [&]<size_t kVectors>(auto d) ROWMILL_INLINE {
      const size_t step = kVectors * hn::Lanes(d);
      for (; col + step <= side.values.cols; col += step)
        strip.template operator()<kVectors>(d, col);
    };
    if constexpr (kFullLanes > kWideLanes)
      strips_of.template operator()<8>(Full());  // 32 registers
    strips_of.template operator()<4>(Full());
    strips_of.template operator()<1>(Wide());
    strips_of.template operator()<1>(Single());
  }

 private:
  size_t StartOf(size_t anchor) const { return offsets_[anchor] - offsets_[0]; }

  const uint32_t* offsets_ = nullptr;
  size_t count_ = 0;
  size_t padded_ = 0;  // With pairs whose factor is 0.
  Buffer<const float*> values_;
  Buffer<float*> gradients_;
  Buffer<float> factors_;
  Buffer<float> logit_gradients_;  // At first the dot products, and before that their parts.
};

double Contrast(const PairSide& anchors, size_t count, const PairSide& partners, Bags pairs,
                float scale) {
  thread_local PairBlock scratch;
  PairBlock& block = scratch;
  double loss = 0;
  for (size_t first = 0; first < count; first += kAnchors) {
    const size_t size = std::min(kAnchors, count - first);
    const PairSide side{anchors.values, anchors.gradients, anchors.rows + first,
                        anchors.slots + first};
    block.Gather(partners, pairs.From(first), size);
    block.Dot(side, size);
    loss += block.Loss(scale);
    for (size_t i = 0; i < size; ++i) block.Backward(side, i);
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
    for (; i + kWideLanes <= logits.cols; i += kWideLanes)
      tops = hn::Max(tops, hn::LoadU(Wide(), row + i));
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
