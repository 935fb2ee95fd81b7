#include "kernels/sparse/narrow.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/sparse/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse/narrow.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

// Both 16-bit types are done in integers, so that every target gives the same bits.
constexpr uint32_t kBiasGap = (127 - 15) << 10;  // Between fp32's exponent and fp16's.
constexpr uint32_t kSmallestNormalBits = 1 << 10;
constexpr float kSmallestNormal = 0x1p-14F;

template <RowType Type, class D>
HWY_INLINE hn::Vec<D> Load16(D d, const uint16_t* from) {
  const hn::RebindToUnsigned<D> u;
  const auto bits = hn::PromoteTo(u, hn::LoadU(hn::Rebind<uint16_t, D>(), from));
  if constexpr (Type == RowType::kBf16) return hn::BitCast(d, hn::ShiftLeft<16>(bits));
  // A subnormal is read as if it had the smallest exponent, whose leading one is then taken away.
  const auto is_small = hn::Eq(hn::And(bits, hn::Set(u, 0x7c00)), hn::Zero(u));
  const auto lifted = hn::Add(hn::And(bits, hn::Set(u, 0x7fff)),
                              hn::IfThenElseZero(is_small, hn::Set(u, kSmallestNormalBits)));
  const auto size =
      hn::Sub(hn::BitCast(d, hn::ShiftLeft<13>(hn::Add(lifted, hn::Set(u, kBiasGap)))),
              hn::IfThenElseZero(hn::RebindMask(d, is_small), hn::Set(d, kSmallestNormal)));
  return hn::Or(size, hn::BitCast(d, hn::ShiftLeft<31>(hn::ShiftRight<15>(bits))));
}

// `shorten<N>(bits)` rounds away the last N bits.
template <RowType Type, class D, class Shorten>
HWY_INLINE void Store16(D d, hn::Vec<D> value, const Shorten& shorten, uint16_t* to) {
  const hn::RebindToUnsigned<D> u;
  auto bits = hn::BitCast(u, value);
  if constexpr (Type == RowType::kBf16) {
    bits = shorten(bits, std::integral_constant<int, 16>());
  } else {
    const auto sign = hn::ShiftLeft<15>(hn::ShiftRight<31>(bits));
    const auto size = hn::Min(hn::Abs(value), hn::Set(d, 65504));
    const auto is_small = hn::Lt(size, hn::Set(d, kSmallestNormal));
    const auto lifted = hn::Add(size, hn::IfThenElseZero(is_small, hn::Set(d, kSmallestNormal)));
    const auto excess =
        hn::Add(hn::Set(u, kBiasGap),
                hn::IfThenElseZero(hn::RebindMask(u, is_small), hn::Set(u, kSmallestNormalBits)));
    bits = shorten(hn::BitCast(u, lifted), std::integral_constant<int, 13>());
    bits = hn::Or(hn::Sub(bits, excess), sign);
  }
  const hn::Rebind<uint16_t, D> half;
  hn::StoreU(hn::DemoteTo(half, hn::BitCast(hn::RebindToSigned<D>(), bits)), half, to);
}

template <class U>
HWY_INLINE hn::Vec<U> Noise(U u, uint32_t seed, size_t column) {
  auto x = hn::Mul(hn::Iota(u, seed + static_cast<uint32_t>(column)), hn::Set(u, 0x9e3779b1));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(u, 0x85ebca6b));
  return hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(u, 0xc2b2ae35));
}

// Calls read(stored row, out[i]) for each row that is there.
template <class Read>
HWY_INLINE void ForEachStored(ConstMatrix table, const uint32_t* rows, Matrix out,
                              const Read& read) {
  constexpr size_t kAhead = 16;
  const auto prefetch = [&](size_t i) ROWMILL_INLINE {
    if (rows != nullptr && i < out.rows && rows[i] != kNoRow)
      Prefetch(table[rows[i]], table.stride * sizeof(float));
  };
  for (size_t i = 0; i < kAhead; ++i) prefetch(i);
  for (size_t i = 0; i < out.rows; ++i) {
    prefetch(i + kAhead);
    if (rows != nullptr && rows[i] == kNoRow) {
      std::fill_n(out[i], out.cols, 0);
    } else {
      read(table[rows == nullptr ? i : rows[i]], out[i]);
    }
  }
}

template <RowType Type>
void Widen16(ConstMatrix table, const uint32_t* rows, Matrix out) {
  WithWidth(out.cols, [&](auto width) ROWMILL_INLINE {
    ForEachStored(table, rows, out, [=](const float* row, float* to) ROWMILL_INLINE {
      ForEachVector(width, [&](auto d, size_t j) ROWMILL_INLINE {
        hn::StoreU(Load16<Type>(d, reinterpret_cast<const uint16_t*>(row) + j), d, to + j);
      });
    });
  });
}

template <RowType Type>
void Narrow16(ConstMatrix weights, const uint32_t* seeds, const uint32_t* rows, Matrix table) {
  WithWidth(weights.cols, [&](auto width) ROWMILL_INLINE {
    for (size_t i = 0; i < weights.rows; ++i) {
      auto* to = reinterpret_cast<uint16_t*>(table[rows == nullptr ? i : rows[i]]);
      ForEachVector(width, [&](auto d, size_t j) ROWMILL_INLINE {
        const hn::RebindToUnsigned<decltype(d)> u;
        const auto shorten = [&](auto bits, auto dropped) ROWMILL_INLINE {
          constexpr int kDropped = decltype(dropped)::value;
          // Just under a half, and the last bit that stays, sends ties to the even side.
          const auto nudge = seeds != nullptr
                                 ? hn::ShiftRight<32 - kDropped>(Noise(u, seeds[i], j))
                                 : hn::Add(hn::Set(u, (1U << (kDropped - 1)) - 1),
                                           hn::And(hn::ShiftRight<kDropped>(bits), hn::Set(u, 1)));
          return hn::ShiftRight<kDropped>(hn::Add(bits, nudge));
        };
        Store16<Type>(d, hn::LoadU(d, weights[i] + j), shorten, to + j);
      });
    }
  });
}

void Widen8(const float* row, size_t width, float* to) {
  const float scale =
      hn::GetLane(Load16<RowType::kBf16>(Single(), reinterpret_cast<const uint16_t*>(row)));
  const auto* steps = reinterpret_cast<const int8_t*>(row) + 2;
  for (size_t j = 0; j < width; ++j) to[j] = static_cast<float>(steps[j]) * scale;
}

// The scale is short, so its multiples are exact, and the largest weight always takes 127 steps.
void Narrow8(const float* from, size_t width, float* row) {
  float largest = 0;
  for (size_t j = 0; j < width; ++j) largest = std::max(largest, std::abs(from[j]));
  const auto bits =
      static_cast<uint16_t>(largest < 1e-30F ? 0 : std::bit_cast<uint32_t>(largest / 127) >> 16);
  std::memcpy(row, &bits, sizeof bits);
  const auto scale = std::bit_cast<float>(uint32_t{bits} << 16);
  auto* steps = reinterpret_cast<int8_t*>(row) + 2;
  for (size_t j = 0; j < width; ++j) {
    const float step = bits == 0 ? 0 : std::nearbyint(from[j] / scale);
    steps[j] = static_cast<int8_t>(std::clamp(step, -127.0F, 127.0F));
  }
}

void Widen(RowType type, ConstMatrix table, const uint32_t* rows, Matrix out) {
  if (type == RowType::kFp16) return Widen16<RowType::kFp16>(table, rows, out);
  if (type == RowType::kBf16) return Widen16<RowType::kBf16>(table, rows, out);
  ForEachStored(table, rows, out, [&](const float* row, float* to) ROWMILL_INLINE {
    type == RowType::kInt8 ? Widen8(row, out.cols, to) : CopyVector(row, out.cols, to);
  });
}

void Narrow(RowType type, ConstMatrix weights, const uint32_t* seeds, const uint32_t* rows,
            Matrix table) {
  if (type == RowType::kFp16) return Narrow16<RowType::kFp16>(weights, seeds, rows, table);
  if (type == RowType::kBf16) return Narrow16<RowType::kBf16>(weights, seeds, rows, table);
  for (size_t i = 0; i < weights.rows; ++i) {
    float* row = table[rows == nullptr ? i : rows[i]];
    type == RowType::kInt8 ? Narrow8(weights[i], weights.cols, row)
                           : CopyVector(weights[i], weights.cols, row);
  }
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(Widen);
HWY_EXPORT(Narrow);

void Widen(RowType type, ConstMatrix table, const uint32_t* rows, Matrix out) {
  HWY_DYNAMIC_DISPATCH(Widen)(type, table, rows, out);
}

void Narrow(RowType type, ConstMatrix weights, const uint32_t* seeds, const uint32_t* rows,
            Matrix table) {
  HWY_DYNAMIC_DISPATCH(Narrow)(type, weights, seeds, rows, table);
}

}  // namespace rowmill::kernels
#endif
