#include "kernels/messages.h"

#include <algorithm>
#include <array>

#include "base/math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/messages.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

constexpr size_t kAhead = 40;

// The first columns of a few vectors that are worked on together.
constexpr size_t kStrip = 4;
using Strip = std::array<size_t, kStrip>;

// Calls visit(tag, strip) to cover `cols` columns with whole vectors. Vectors overlap where the
// width calls for it, but only within a strip, so a visit may read a strip and then overwrite it.
template <class Visit>
HWY_INLINE void ForEachStrip(size_t cols, const Visit& visit) {
  const auto cover = [&](auto d) ROWMILL_INLINE {
    const size_t lanes = hn::Lanes(d);
    const size_t vectors = DivideUp(cols, lanes);
    for (size_t first = 0; first < vectors; first += kStrip) {
      Strip strip;
      for (size_t v = 0; v < kStrip; ++v) {
        const size_t vector = std::min(first + v, vectors - 1);
        strip[v] = vector == 0 ? 0 : cols - (vectors - vector) * lanes;
      }
      visit(d, strip);
    }
  };
  // NOLINTNEXTLINE(bugprone-branch-clone): the two are one type in the scalar kernels alone.
  cols >= kFullLanes ? cover(Full()) : cover(Single());
}

// Rows of floats, which are in the cache.
struct NearRows {
  ConstMatrix rows;

  HWY_INLINE const float* Row(size_t i) const { return rows[i]; }
  HWY_INLINE void Fetch(size_t /*i*/) const {}
  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, const float* from, size_t /*i*/) const {
    return hn::LoadU(d, from);
  }
};

// Rows of integers, which are anywhere in memory.
struct FarRows : ScaledRows {
  HWY_INLINE const int16_t* Row(size_t i) const { return steps[rows[i] == kNoRow ? 0 : rows[i]]; }
  HWY_INLINE void Fetch(size_t i) const { Prefetch(Row(i), steps.cols * sizeof(int16_t)); }
  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, const int16_t* from, size_t i) const {
    const auto wide =
        hn::PromoteTo(hn::Rebind<int32_t, D>(), hn::LoadU(hn::Rebind<int16_t, D>(), from));
    return hn::Mul(hn::ConvertTo(d, wide), hn::Set(d, rows[i] == kNoRow ? 0 : unit));
  }
};

// out[i] = finish(tag, the sum of bag i, the address of the old value)
template <class Rows, class Finish>
HWY_INLINE void ForEachSum(Rows rows, Bags bags, Matrix out, const Finish& finish) {
  const size_t last = bags.offsets[out.rows];
  for (size_t j = bags.offsets[0]; j < std::min(bags.offsets[0] + kAhead, last); ++j)
    rows.Fetch(bags.positions[j]);
  for (size_t i = 0; i < out.rows; ++i) {
    ForEachStrip(out.cols, [=](auto d, Strip strip) ROWMILL_INLINE {
      hn::Vec<decltype(d)> sums[kStrip];
      for (auto& sum : sums) sum = hn::Zero(d);
      for (size_t j = bags.offsets[i]; j < bags.offsets[i + 1]; ++j) {
        if (strip[0] == 0 && j + kAhead < last) rows.Fetch(bags.positions[j + kAhead]);
        const uint32_t position = bags.positions[j];
        const auto* row = rows.Row(position);
        const auto factor = hn::Set(d, bags.factors[j]);
        for (size_t v = 0; v < kStrip; ++v)
          sums[v] = hn::MulAdd(factor, rows.Load(d, row + strip[v], position), sums[v]);
      }
      for (size_t v = 0; v < kStrip; ++v) sums[v] = finish(d, sums[v], out[i] + strip[v]);
      for (size_t v = 0; v < kStrip; ++v) hn::StoreU(sums[v], d, out[i] + strip[v]);
    });
  }
}

struct KeepSum {
  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D /*d*/, hn::Vec<D> sum, const float* /*old*/) const {
    return sum;
  }
};

void SumBags(ConstMatrix rows, Bags bags, Matrix out) {
  ForEachSum(NearRows{rows}, bags, out, KeepSum());
}

void SumScaledBags(const ScaledRows& rows, Bags bags, Matrix out) {
  ForEachSum(FarRows{rows}, bags, out, KeepSum());
}

void SumBagsWherePositive(ConstMatrix rows, Bags bags, Matrix values) {
  ForEachSum(NearRows{rows}, bags, values, [](auto d, auto sum, const float* old) ROWMILL_INLINE {
    return hn::IfThenElseZero(hn::Gt(hn::LoadU(d, old), hn::Zero(d)), sum);
  });
}

void AddRows(ConstMatrix rows, float* sum) {
  ForEachStrip(rows.cols, [=](auto d, Strip strip) ROWMILL_INLINE {
    hn::Vec<decltype(d)> sums[kStrip];
    for (size_t v = 0; v < kStrip; ++v) sums[v] = hn::LoadU(d, sum + strip[v]);
    for (size_t i = 0; i < rows.rows; ++i) {
      for (size_t v = 0; v < kStrip; ++v)
        sums[v] = hn::Add(sums[v], hn::LoadU(d, rows[i] + strip[v]));
    }
    for (size_t v = 0; v < kStrip; ++v) hn::StoreU(sums[v], d, sum + strip[v]);
  });
}

void Unpack(const ScaledRows& scaled, Matrix out) {
  const FarRows rows{scaled};
  for (size_t i = 0; i < std::min(kAhead, out.rows); ++i) rows.Fetch(i);
  for (size_t i = 0; i < out.rows; ++i) {
    if (i + kAhead < out.rows) rows.Fetch(i + kAhead);
    ForEachStrip(out.cols, [=](auto d, Strip strip) ROWMILL_INLINE {
      for (const size_t col : strip)
        hn::StoreU(rows.Load(d, rows.Row(i) + col, i), d, out[i] + col);
    });
  }
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(SumBags);
HWY_EXPORT(SumBagsWherePositive);
HWY_EXPORT(AddRows);
HWY_EXPORT(Unpack);
HWY_EXPORT(SumScaledBags);

void SumBags(ConstMatrix rows, Bags bags, Matrix out) {
  HWY_DYNAMIC_DISPATCH(SumBags)(rows, bags, out);
}

void SumBagsWherePositive(ConstMatrix rows, Bags bags, Matrix values) {
  HWY_DYNAMIC_DISPATCH(SumBagsWherePositive)(rows, bags, values);
}

void AddRows(ConstMatrix rows, float* sum) { HWY_DYNAMIC_DISPATCH(AddRows)(rows, sum); }

void Unpack(const ScaledRows& rows, Matrix out) { HWY_DYNAMIC_DISPATCH(Unpack)(rows, out); }

void SumScaledBags(const ScaledRows& rows, Bags bags, Matrix out) {
  HWY_DYNAMIC_DISPATCH(SumScaledBags)(rows, bags, out);
}

}  // namespace rowmill::kernels
#endif
