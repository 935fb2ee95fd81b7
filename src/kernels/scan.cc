#include "kernels/scan.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/scan.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

CellScan FindCells(std::string_view line, char separator, size_t limit, uint32_t* starts) {
  constexpr size_t kBlock = 64;
  const hn::CappedTag<int8_t, kBlock> d;
  const auto* text = reinterpret_cast<const int8_t*>(line.data());
  const auto bits_of = [&](auto mask) ROWMILL_INLINE {
    uint64_t bits = 0;
    hn::StoreMaskBits(d, mask, reinterpret_cast<uint8_t*>(&bits));
    return bits;
  };

  size_t cells = 1;
  bool plain = true;
  starts[0] = 0;
  for (size_t base = 0; base < line.size() && cells <= limit; base += kBlock) {
    uint64_t separators = 0;
    uint64_t others = 0;
    for (size_t i = 0; i < kBlock; i += hn::Lanes(d)) {
      const auto bytes = hn::LoadU(d, text + base + i);
      separators |= bits_of(hn::Eq(bytes, hn::Set(d, static_cast<int8_t>(separator)))) << i;
      others |= bits_of(hn::Lt(bytes, hn::Set(d, '"' + 1))) << i;  // Signed: above 127 is less.
    }
    const uint64_t inside =
        line.size() - base >= kBlock ? ~uint64_t{0} : (uint64_t{1} << (line.size() - base)) - 1;
    separators &= inside;
    for (others &= ~separators & inside; others != 0 && plain; others &= others - 1) {
      const size_t at = base + hwy::Num0BitsBelowLS1Bit_Nonzero64(others);
      plain = line[at] == ' ' && at != 0 && at + 1 != line.size() && line[at - 1] != separator &&
              line[at + 1] != separator;
    }

    // Eight at a time, past the last one, costs less than a mispredicted exit.
    uint32_t* out = starts + cells;
    cells += hwy::PopCount(separators);
    do {
      for (size_t i = 0; i < 8; ++i, separators &= separators - 1) {
        *out++ = static_cast<uint32_t>(base + 1 + std::countr_zero(separators));
      }
    } while (separators != 0);
  }
  starts[cells] = static_cast<uint32_t>(line.size() + 1);
  return {cells, plain};
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(FindCells);

CellScan FindCells(std::string_view line, char separator, size_t limit, uint32_t* starts) {
  return HWY_DYNAMIC_DISPATCH(FindCells)(line, separator, limit, starts);
}

}  // namespace rowmill::kernels
#endif
