#include "kernels/scan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/scan.cc"
#include <hwy/foreach_target.h>

#include "kernels/set_bits-inl.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

constexpr size_t kBlock = 64;

// A bit for each of the kBlock bytes at `text`: whether it is `wanted`, or else whether it is less.
// Bytes are signed, so those above 127 are less than all others.
template <bool kEqual>
HWY_INLINE uint64_t Compare(const char* text, char wanted) {
  const hn::CappedTag<int8_t, kBlock> d;
  const auto all = hn::Set(d, static_cast<int8_t>(wanted));
  uint64_t result = 0;
  for (size_t i = 0; i < kBlock; i += hn::Lanes(d)) {
    const auto bytes = hn::LoadU(d, reinterpret_cast<const int8_t*>(text) + i);
    result |= MaskBits(d, kEqual ? hn::Eq(bytes, all) : hn::Lt(bytes, all)) << i;
  }
  return result;
}

HWY_INLINE uint64_t Equal(const char* text, char wanted) { return Compare<true>(text, wanted); }
HWY_INLINE uint64_t Less(const char* text, char wanted) { return Compare<false>(text, wanted); }

HWY_INLINE uint64_t FirstBits(size_t count) {
  return count >= kBlock ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

bool MarkWords(std::string_view text, uint64_t* spaces, uint64_t* colons) {
  uint64_t unusual = 0;
  for (size_t base = 0; base < text.size(); base += kBlock) {
    const char* block = text.data() + base;
    const uint64_t others = Less(block, 1);
    *spaces++ = Less(block, ' ' + 1) & ~others;
    *colons++ = Equal(block, ':');
    unusual |= others & FirstBits(text.size() - base);
  }
  return unusual == 0;
}

QuoteCount CountQuotes(std::string_view line, char separator) {
  size_t quotes = 0;
  uint64_t unprintable = 0;
  for (size_t base = 0; base < line.size(); base += kBlock) {
    const char* block = line.data() + base;
    const uint64_t inside = FirstBits(line.size() - base);
    quotes += hwy::PopCount(Equal(block, '"') & inside);
    unprintable |= Less(block, ' ') & ~Equal(block, separator) & inside;
  }
  return {quotes, unprintable == 0};
}

size_t CountByte(std::string_view text, char byte) {
  size_t count = 0;
  for (size_t base = 0; base < text.size(); base += kBlock)
    count += std::popcount(Equal(text.data() + base, byte) & FirstBits(text.size() - base));
  return count;
}

bool QuotesPairUp(std::string_view line, char separator) {
  // What the last byte of the block before was. A line starts as if after a separator.
  uint64_t was_open = 0;
  uint64_t was_separator = 1;
  uint64_t may_open = 1;
  uint64_t stray = 0;
  for (size_t base = 0; base < line.size(); base += kBlock) {
    const char* block = line.data() + base;
    const uint64_t quotes = Equal(block, '"') & FirstBits(line.size() - base);
    const uint64_t separators = Equal(block, separator);
    uint64_t open = quotes ^ was_open;  // Becomes the parity of the quotes up to each byte.
    for (size_t shift = 1; shift < kBlock; shift *= 2) open ^= open << shift;
    const uint64_t leads =
        separators | quotes | (Equal(block, ' ') & (separators << 1 | was_separator));
    stray |= quotes & open & ~(leads << 1 | may_open);
    was_open = open >> 63;
    was_separator = separators >> 63;
    may_open = leads >> 63;
  }
  return (stray | was_open) == 0;
}

CellScan FindCells(std::string_view line, char separator, size_t limit, uint32_t* starts) {
  const Octet d;
  uint32_t* out = starts + 1;
  auto after = hn::Set(d, 1);  // Where a cell starts if the next byte is a separator.
  bool plain = true;
  starts[0] = 0;
  for (size_t base = 0; base < line.size() && out <= starts + limit; base += kBlock) {
    const uint64_t inside = FirstBits(line.size() - base);
    const uint64_t separators = Equal(line.data() + base, separator) & inside;
    uint64_t others = Less(line.data() + base, '"' + 1);
    for (others &= ~separators & inside; others != 0 && plain; others &= others - 1) {
      const size_t at = base + hwy::Num0BitsBelowLS1Bit_Nonzero64(others);
      plain = line[at] == ' ' && at != 0 && at + 1 != line.size() && line[at - 1] != separator &&
              line[at + 1] != separator;
    }
    HWY_UNROLL(8)
    for (size_t shift = 0; shift < kBlock; shift += 8, after = hn::Add(after, hn::Set(d, 8)))
      out = ListSetBits(static_cast<uint8_t>(separators >> shift), after, out);
  }
  *out = static_cast<uint32_t>(line.size() + 1);
  return {static_cast<size_t>(out - starts), plain};
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(FindCells);
HWY_EXPORT(MarkWords);
HWY_EXPORT(CountQuotes);
HWY_EXPORT(QuotesPairUp);
HWY_EXPORT(CountByte);

size_t CountByte(std::string_view text, char byte) {
  return HWY_DYNAMIC_DISPATCH(CountByte)(text, byte);
}

QuoteCount CountQuotes(std::string_view line, char separator) {
  return HWY_DYNAMIC_DISPATCH(CountQuotes)(line, separator);
}

bool QuotesPairUp(std::string_view line, char separator) {
  return HWY_DYNAMIC_DISPATCH(QuotesPairUp)(line, separator);
}

bool MarkWords(std::string_view text, uint64_t* spaces, uint64_t* colons) {
  return HWY_DYNAMIC_DISPATCH(MarkWords)(text, spaces, colons);
}

CellScan FindCells(std::string_view line, char separator, size_t limit, uint32_t* starts) {
  return HWY_DYNAMIC_DISPATCH(FindCells)(line, separator, limit, starts);
}

}  // namespace rowmill::kernels
#endif
