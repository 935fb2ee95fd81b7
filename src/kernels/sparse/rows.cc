#include "kernels/sparse/rows.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse/rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

HWY_INLINE void ZeroVector(size_t n, float* to) {
  ForEachVector(n, [&](auto d, size_t i) ROWMILL_INLINE { hn::StoreU(hn::Zero(d), d, to + i); });
}

HWY_INLINE void DrainVector(float* from, size_t n, float* to) {
  AddVector(from, n, to);
  ZeroVector(n, from);
}

void Gather(ConstMatrix table, const uint32_t* rows, Matrix out) {
  // Whether a key is new cannot be predicted, so there is no branch on it: kNoRow wraps to row 0,
  // which is then masked.
  const auto source = [=](size_t i) ROWMILL_INLINE {
    return table[rows[i] + static_cast<uint32_t>(rows[i] == kNoRow)];
  };
  const RowsAhead ahead(out.rows, table.cols, source);
  WithWidth(out.cols, [=](auto width) ROWMILL_INLINE {
    for (size_t i = 0; i < out.rows; ++i) {
      ahead.Reach(i);
      const float* from = source(i);
      const uint32_t row = rows[i];
      ForEachVector(width, [&](auto d, size_t j) ROWMILL_INLINE {
        const hn::RebindToUnsigned<decltype(d)> u;
        const auto absent = hn::RebindMask(d, hn::Eq(hn::Set(u, row), hn::Set(u, kNoRow)));
        hn::StoreU(hn::IfThenZeroElse(absent, hn::LoadU(d, from + j)), d, out[i] + j);
      });
    }
  });
}

// Calls visit(example, position, factor) for each id in ragged bags. A batch's wide `rows` do not
// fit the cache, so they are fetched ahead.
template <class Visit>
HWY_INLINE void ForEachId(Bags bags, size_t examples, ConstMatrix rows, const Visit& visit) {
  constexpr size_t kWide = 64;
  if (examples == 0) return;
  const size_t first = bags.offsets[0];
  const auto row = [=](size_t j) ROWMILL_INLINE { return rows[bags.positions[first + j]]; };
  const RowsAhead ahead(rows.cols < kWide ? 0 : bags.offsets[examples] - first, rows.cols, row);
  for (size_t i = 0; i < examples; ++i) {
    for (size_t j = bags.offsets[i]; j < bags.offsets[i + 1]; ++j) {
      ahead.Reach(j - first);
      visit(i, bags.positions[j], bags.factors == nullptr ? 1.0F : bags.factors[j]);
    }
  }
}

// A linear model's rows and outputs are plain arrays, which saves multiplying by the strides.
HWY_INLINE bool AreScalars(ConstMatrix a, Bags bags, ConstMatrix b) {
  return a.stride == 1 && b.stride == 1 && b.cols == 1 && bags.offsets == nullptr;
}

void AddPooled(ConstMatrix rows, Bags bags, Matrix out) {
  if (AreScalars(rows, bags, out)) {
#pragma GCC unroll 8
    for (size_t i = 0; i < out.rows; ++i) out.data[i] += rows.data[bags.positions[i]];
    return;
  }
  WithWidth(out.cols, [&](auto width) ROWMILL_INLINE {
    if (bags.offsets == nullptr) {
#pragma GCC unroll 4
      for (size_t i = 0; i < out.rows; ++i) AddVector(rows[bags.positions[i]], width, out[i]);
      return;
    }
    ForEachId(bags, out.rows, rows, [&](size_t i, uint32_t position, float factor) ROWMILL_INLINE {
      AddScaledVector(factor, rows[position], width, out[i]);
    });
  });
}

void Pool(ConstMatrix rows, Bags bags, Matrix out) {
  if (bags.offsets != nullptr) {
    for (size_t i = 0; i < out.rows; ++i) ZeroVector(out.cols, out[i]);
    HWY_NAMESPACE::AddPooled(rows, bags, out);
    return;
  }
  WithWidth(out.cols, [&](auto width) ROWMILL_INLINE {
    for (size_t i = 0; i < out.rows; ++i) CopyVector(rows[bags.positions[i]], width, out[i]);
  });
}

void Scatter(ConstMatrix gradients, Bags bags, Matrix rows) {
  if (AreScalars(gradients, bags, rows)) {
#pragma GCC unroll 8
    for (size_t i = 0; i < gradients.rows; ++i) rows.data[bags.positions[i]] += gradients.data[i];
    return;
  }
  WithWidth(rows.cols, [=](auto width) ROWMILL_INLINE {
    if (bags.offsets == nullptr && gradients.stride > 4 * width && width > 1) {
      // One field of a wide matrix. The gaps defeat the CPU's own prefetching.
      constexpr size_t kAhead = 32;
      for (size_t i = 0; i < gradients.rows; ++i) {
        if (i + kAhead < gradients.rows) Prefetch(gradients[i + kAhead], width * sizeof(float));
        AddVector(gradients[i], width, rows[bags.positions[i]]);
      }
      return;
    }
    if (bags.offsets == nullptr) {
#pragma GCC unroll 4
      for (size_t i = 0; i < gradients.rows; ++i) {
        AddVector(gradients[i], width, rows[bags.positions[i]]);
      }
      return;
    }
    ForEachId(bags, gradients.rows, rows,
              [&](size_t i, uint32_t position, float factor)
                  ROWMILL_INLINE { AddScaledVector(factor, gradients[i], width, rows[position]); });
  });
}

void Drain(Matrix from, std::span<const uint32_t> positions, Matrix to) {
  WithWidth(to.cols, [&](auto width) ROWMILL_INLINE {
    for (const uint32_t position : positions) DrainVector(from[position], width, to[position]);
  });
}

void DrainAll(Matrix from, Matrix to) {
  const size_t size = to.rows * to.cols;
  constexpr size_t kBlock = 64;
  size_t i = 0;
  for (; i + kBlock <= size; i += kBlock) DrainVector(from.data + i, kBlock, to.data + i);
  DrainVector(from.data + i, size - i, to.data + i);
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(Gather);
HWY_EXPORT(Pool);
HWY_EXPORT(AddPooled);
HWY_EXPORT(Scatter);
HWY_EXPORT(Drain);
HWY_EXPORT(DrainAll);

void Gather(ConstMatrix table, const uint32_t* rows, Matrix out) {
  HWY_DYNAMIC_DISPATCH(Gather)(table, rows, out);
}

void Pool(ConstMatrix rows, Bags bags, Matrix out) { HWY_DYNAMIC_DISPATCH(Pool)(rows, bags, out); }

void AddPooled(ConstMatrix rows, Bags bags, Matrix out) {
  HWY_DYNAMIC_DISPATCH(AddPooled)(rows, bags, out);
}

void Scatter(ConstMatrix gradients, Bags bags, Matrix rows) {
  HWY_DYNAMIC_DISPATCH(Scatter)(gradients, bags, rows);
}

void Drain(Matrix from, std::span<const uint32_t> positions, Matrix to) {
  HWY_DYNAMIC_DISPATCH(Drain)(from, positions, to);
}

void DrainAll(Matrix from, Matrix to) { HWY_DYNAMIC_DISPATCH(DrainAll)(from, to); }

}  // namespace rowmill::kernels
#endif
