#include "kernels/dense/id_products.h"

#include <algorithm>
#include <array>

#include "kernels/sparse/distinct.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dense/id_products.cc"
#include <hwy/foreach_target.h>

#include "kernels/dense/lane_tree-inl.h"
#include "kernels/dense/transpose-inl.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

using Unit = hn::CappedTag<float, kIdUnit>;
constexpr size_t kLanes = hn::MaxLanes(Unit());
constexpr size_t kVectors = kIdUnit / kLanes;
// So many rows of one unit stay in registers.
constexpr size_t kTileRows = kVectors == 1 ? 8 : std::max<size_t>(12 / kVectors, 1);
// The layer is taken in strips of this width, so that the distinct ids' rows stay in the cache.
constexpr size_t kStrip = 4 * kIdUnit;

// Lists the distinct positions of `count` examples in order of appearance, and returns how many
// there are. Example i has distinct[slots[i]].
size_t FindDistinct(IdField field, size_t count, uint32_t* distinct, uint32_t* slots) {
  thread_local Buffer<uint32_t> buffer;
  buffer.resize(std::max({buffer.size(), field.vectors.rows, count}));
  uint32_t* const firsts = buffer.data();
  HWY_UNROLL(8)
  for (size_t i = count; i > 0; --i) firsts[field.positions[i - 1]] = static_cast<uint32_t>(i - 1);
  HWY_UNROLL(8)
  for (size_t i = 0; i < count; ++i) slots[i] = firsts[field.positions[i]];
  const size_t found = kernels::NumberFirsts({slots, count}, distinct, firsts);
  HWY_UNROLL(4)
  for (size_t n = 0; n < found; ++n) distinct[n] = field.positions[distinct[n]];
  return found;
}

// One unit of columns of out = a b, or of out += a b. a(r, k) is row_of(r)[k * a_step].
template <size_t kRows = kTileRows, class RowOf>
HWY_INLINE void MultiplyUnit(const RowOf& row_of, size_t a_step, ConstMatrix b, bool add,
                             Matrix out, size_t row = 0) {
  const Unit d;
  for (; row + kRows <= out.rows; row += kRows) {
    const float* starts[kRows];
    hn::Vec<Unit> sums[kRows][kVectors];
    HWY_UNROLL(8)
    for (size_t r = 0; r < kRows; ++r) {
      starts[r] = row_of(row + r);
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v)
        sums[r][v] = add ? hn::LoadU(d, out[row + r] + v * kLanes) : hn::Zero(d);
    }
    HWY_UNROLL(4)
    for (size_t k = 0; k < b.rows; ++k) {
      HWY_UNROLL(8)
      for (size_t r = 0; r < kRows; ++r) {
        const auto factor = hn::Set(d, starts[r][k * a_step]);
        HWY_UNROLL(4)
        for (size_t v = 0; v < kVectors; ++v)
          sums[r][v] = hn::MulAdd(factor, hn::LoadU(d, b[k] + v * kLanes), sums[r][v]);
      }
    }
    HWY_UNROLL(8)
    for (size_t r = 0; r < kRows; ++r) {
      HWY_UNROLL(4)
      for (size_t v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], d, out[row + r] + v * kLanes);
    }
  }
  if constexpr (kRows > 1) MultiplyUnit<kRows - 1>(row_of, a_step, b, add, out, row);
}

// Calls visit(first column, width), with the width as a constant.
template <class Visit>
HWY_INLINE void ForEachStrip(size_t cols, const Visit& visit) {
  size_t col = 0;
  for (; col + kStrip <= cols; col += kStrip) visit(col, std::integral_constant<size_t, kStrip>());
  for (; col < cols; col += kIdUnit) visit(col, std::integral_constant<size_t, kIdUnit>());
}

// For each of a field's ids, one strip of its vector times the weights.
HWY_NOINLINE void MultiplyDistinct(ConstMatrix vectors, const uint32_t* distinct,
                                   const float* packed, Matrix out) {
  const auto vector = [&](size_t r) ROWMILL_INLINE { return vectors[distinct[r]]; };
  for (size_t col = 0; col < out.cols; col += kIdUnit) {
    MultiplyUnit(vector, 1, {packed + col * vectors.cols, vectors.cols, kIdUnit}, false,
                 {out.data + col, out.rows, kIdUnit, kStrip});
  }
}

// out[i] += products[slots[f][i]] for each f in turn.
template <size_t kWidth>
void AddProducts(const float* HWY_RESTRICT products, MatrixView<const uint32_t> slots, bool relu,
                 Matrix out) {
  const Unit d;
  for (size_t i = 0; i < out.rows; ++i) {
    hn::Vec<Unit> sums[kWidth / kLanes];
    HWY_UNROLL(8)
    for (size_t v = 0; v < kWidth / kLanes; ++v) sums[v] = hn::LoadU(d, out[i] + v * kLanes);
    for (size_t f = 0; f < slots.rows; ++f) {
      const float* product = products + slots[f][i] * kStrip;
      HWY_UNROLL(8)
      for (size_t v = 0; v < kWidth / kLanes; ++v)
        sums[v] = hn::Add(sums[v], hn::Load(d, product + v * kLanes));
    }
    HWY_UNROLL(8)
    for (size_t v = 0; v < kWidth / kLanes; ++v)
      hn::StoreU(relu ? Relu(d, sums[v]) : sums[v], d, out[i] + v * kLanes);
  }
}

void AddIdProducts(std::span<const IdField> fields, const float* packed, bool relu, Matrix out) {
  constexpr size_t kGroup = 4;  // Fields for each pass over `out`.
  thread_local Buffer<uint32_t> numbers;
  thread_local Buffer<float> products;
  numbers.resize(2 * kGroup * out.rows);
  products.resize(kGroup * out.rows * kStrip);
  uint32_t* const distinct = numbers.data() + kGroup * out.rows;
  for (size_t first = 0; first < fields.size(); first += kGroup) {
    const std::span group = fields.subspan(first, std::min(kGroup, fields.size() - first));
    const MatrixView<uint32_t> slots{numbers.data(), group.size(), out.rows};
    std::array<uint32_t, kGroup + 1> starts{};
    for (size_t f = 0; f < group.size(); ++f) {
      const uint32_t start = starts[f];
      starts[f + 1] = start + FindDistinct(group[f], out.rows, distinct + start, slots[f]);
      for (uint32_t& slot : std::span(slots[f], out.rows)) slot += start;
    }
    const bool is_last = first + group.size() == fields.size();
    ForEachStrip(out.cols, [&](size_t col, auto width) ROWMILL_INLINE {
      for (size_t f = 0; f < group.size(); ++f) {
        const size_t dim = group[f].vectors.cols;
        MultiplyDistinct(group[f].vectors, distinct + starts[f],
                         packed + ((first + f) * out.cols + col) * dim,
                         {&products[starts[f] * kStrip], starts[f + 1] - starts[f], width, kStrip});
      }
      AddProducts<width>(products.data(), slots, relu && is_last, out.Cols(col, width));
    });
  }
}

// sums[s] = the sum of deltas[i] over the examples with slots[i] == s.
template <size_t kWidth>
void SumDeltas(ConstMatrix deltas, const uint32_t* slots, float* sums) {
  alignas(kCacheLine) static constexpr float kZeros[kWidth] = {};
  const Unit d;
  uint32_t seen = 0;
  for (size_t i = 0; i < deltas.rows; ++i) {
    if (i + 8 < deltas.rows) Prefetch(deltas[i + 8], kWidth * sizeof(float));
    float* to = sums + slots[i] * kStrip;
    const bool is_new = slots[i] == seen;
    const std::array<const float*, 2> sources = {to, kZeros};  // A branch would be mispredicted.
    const float* from = sources[is_new ? 1 : 0];
    seen += is_new ? 1 : 0;
    HWY_UNROLL(8)
    for (size_t c = 0; c < kWidth; c += kLanes)
      hn::Store(hn::Add(hn::Load(d, from + c), hn::LoadU(d, deltas[i] + c)), d, to + c);
  }
}

// The part of both gradients that comes from one strip of the distinct ids' deltas. `transposed`
// is at that strip's rows in the first of its units, which are `layer_width` rows apart.
HWY_NOINLINE void MultiplyBack(ConstMatrix sums, ConstMatrix vectors, const float* transposed,
                               size_t layer_width, bool add, Matrix vector_gradients,
                               Matrix weight_gradient) {
  const auto sum = [&](size_t r) ROWMILL_INLINE { return sums.data + r * kStrip; };
  for (size_t col = 0; col < vectors.cols; col += kIdUnit) {
    MultiplyUnit(sum, 1, {transposed + col * layer_width, sums.cols, kIdUnit}, add,
                 vector_gradients.Cols(col, kIdUnit));
  }
  const auto column = [&](size_t r) ROWMILL_INLINE { return vectors.data + r; };
  for (size_t col = 0; col < sums.cols; col += kIdUnit) {
    MultiplyUnit(column, vectors.stride, {sums.data + col, sums.rows, kIdUnit, kStrip}, false,
                 weight_gradient.Cols(col, kIdUnit));
  }
}

void IdProductsBackward(IdField field, ConstMatrix weights, ConstMatrix deltas,
                        std::span<const uint32_t> lane_starts, IdGradients vector_gradients,
                        Matrix weight_gradient) {
  const LaneRange lanes{0, static_cast<uint32_t>(lane_starts.size() - 1)};
  const size_t dim = weights.rows;
  const size_t size = dim * weights.cols;
  thread_local Buffer<uint32_t> slots;
  thread_local Buffer<float> scratch;
  slots.resize(deltas.rows);
  scratch.resize((1 + lanes.depth()) * size + deltas.rows * (kStrip + dim));
  float* const transposed = scratch.data();
  float* const stack = transposed + size;
  float* const sums = stack + lanes.depth() * size;
  for (size_t row = 0; row < dim; row += kIdUnit)
    Transpose(weights.Rows(row, kIdUnit), {transposed + row * weights.cols, weights.cols, kIdUnit});

  SumOverLanes(lanes, size, stack, [&](uint32_t lane, float* leaf) HWY_ATTR {
    const size_t first = lane_starts[lane];
    const ConstMatrix own = deltas.Rows(first, lane_starts[lane + 1] - first);
    uint32_t* const distinct = vector_gradients.positions + first;
    const size_t count =
        FindDistinct({field.vectors, field.positions + first}, own.rows, distinct, slots.data());
    if (own.rows != 0) vector_gradients.counts[first] = static_cast<uint32_t>(count);
    const Matrix vectors{sums + count * kStrip, count, dim};
    WithWidth(dim, [&](auto width) ROWMILL_INLINE {
      for (size_t i = 0; i < count; ++i) CopyVector(field.vectors[distinct[i]], width, vectors[i]);
    });
    ForEachStrip(own.cols, [&](size_t col, auto width) ROWMILL_INLINE {
      SumDeltas<width>(own.Cols(col, width), slots.data(), sums);
      MultiplyBack({sums, count, width, kStrip}, vectors, transposed + col * kIdUnit, own.cols,
                   col != 0, vector_gradients.values.Rows(first, count),
                   {leaf + col, dim, width, own.cols});
    });
  });
  for (size_t row = 0; row < dim; ++row)
    CopyVector(stack + row * weights.cols, weights.cols, weight_gradient[row]);
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(AddIdProducts);
HWY_EXPORT(IdProductsBackward);

// Each unit of columns of each field is stored whole.
void PackIdWeights(ConstMatrix weights, size_t dim, float* packed) {
  for (size_t row = 0; row < weights.rows; ++row) {
    float* to = packed + row / dim * dim * weights.cols + row % dim * kIdUnit;
    for (size_t col = 0; col < weights.cols; col += kIdUnit)
      hwy::CopyBytes<kIdUnit * sizeof(float)>(weights[row] + col, to + col * dim);
  }
}

void AddIdProducts(std::span<const IdField> fields, const float* packed, bool relu, Matrix out) {
  HWY_DYNAMIC_DISPATCH(AddIdProducts)(fields, packed, relu, out);
}

void IdProductsBackward(IdField field, ConstMatrix weights, ConstMatrix deltas,
                        std::span<const uint32_t> lane_starts, IdGradients vector_gradients,
                        Matrix weight_gradient) {
  HWY_DYNAMIC_DISPATCH(IdProductsBackward)
  (field, weights, deltas, lane_starts, vector_gradients, weight_gradient);
}

}  // namespace rowmill::kernels
#endif
