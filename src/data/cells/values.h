// What the text of one cell means.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/hash.h"
#include "base/text.h"
#include "data/cells/byte_words.h"
#include "table/keys/key.h"

namespace rowmill::data {

// Empty, "?", \N, or NA, N/A, #N/A, NULL or <NA> in any case. This is for labels, lists and
// sniffing. A feature's column has MissingWords of its own.
bool IsMissing(std::string_view cell);
// Whether the cell is one of the default words for a missing number. --missing plays no part.
bool IsMissingNumber(std::string_view cell);

// Of a text or a typed cell. May be infinite or NaN.
std::optional<double> ParseNumber(std::string_view cell);

inline bool IsBracketed(std::string_view cell) {
  return cell.starts_with('[') && cell.ends_with(']');
}

// The largest weight of an example, an edge or a node. It keeps sums of weights finite.
inline constexpr double kMaxWeight = 1e15;

// Keeps a user's text on one line and in one cell, which no spreadsheet takes for a formula.
std::string EscapeTsv(std::string_view text);
std::string UnescapeTsv(std::string_view text);

// The form in which labels are compared: lower case, without a final full stop, "1" for "+1.0".
std::string CanonicalLabel(std::string_view cell);

// The first eight bytes of a cell, examined at once. They must be readable, however short it is.
class ShortCell {
 public:
  explicit ShortCell(std::string_view cell) : size_(cell.size()), digits_(LoadWord(cell.data())) {
    // Move the cell to the top, so that what is shifted in reads as leading zeros.
    const size_t half_shift = size_ < 8 ? (8 - size_) * 4 : 0;
    digits_ = (digits_ ^ kEachByte * '0') << half_shift << half_shift;
  }

  // Whether it is at most eight digits. True if it is empty.
  bool is_integer() const { return (size_ <= 8) & starts_with_digits(); }
  bool starts_with_digits() const {
    return (((digits_ + kEachByte * 0x76) | digits_) & kEachByte * 0x80) == 0;
  }
  bool has_point() const { return BytesEqual(digits_, '.' ^ '0') != 0; }

  uint32_t integer() const {
    uint64_t x = (digits_ * 10 + (digits_ >> 8)) & 0x00ff00ff00ff00ff;
    x = (x * 100 + (x >> 16)) & 0x0000ffff0000ffff;
    return static_cast<uint32_t>(x * 10000 + (x >> 32));
  }

  // Its value, if it is digits and one point in from two to eight bytes. One division of exact
  // numbers is rounded as a full parser would round.
  std::optional<double> decimal() const {
    static constexpr std::array<double, 8> kDivisors = {1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1};
    const size_t point = FirstMarked(BytesEqual(digits_, '.' ^ '0'));
    if ((size_ - 2 > 6) | (point == 8)) return std::nullopt;
    const uint64_t before = (uint64_t{1} << 8 * point) - 1;
    ShortCell joined = *this;
    joined.digits_ = (digits_ & before) << 8 | (digits_ & ~before << 8);
    if (!joined.starts_with_digits()) return std::nullopt;
    return joined.integer() / kDivisors[point];
  }

 private:
  size_t size_;
  uint64_t digits_ = 0;
};

// ParseNumber with a common case inline. Eight bytes must be readable.
inline std::optional<double> ParsePaddedNumber(std::string_view cell) {
  const std::optional<double> value = ShortCell(cell).decimal();
  return value ? value : ParseNumber(cell);
}

// From one to eight digits. Eight bytes must be readable.
inline bool IsSmallInteger(std::string_view cell) {
  return ShortCell(cell).is_integer() && !cell.empty();
}

// The part of IdOfCell that is not inline.
table::Id IdOfRareCell(std::string_view cell);

// IdOf, with the common cases inline. Eight bytes must be readable.
[[gnu::always_inline]] inline table::Id IdOfCell(std::string_view cell) {
  const ShortCell head(cell);
  // A cell that cannot be an integer, such as 12, -3 or 260.0, is hashed at once.
  const bool digits = head.starts_with_digits();
  const bool point = head.has_point();
  const bool minus = *cell.data() == '-';
  if (!digits & !point & !minus) {
    return {HashText(cell), cell};
  }
  if (cell.empty()) return {table::kMissingKey, {}};
  if (head.is_integer() && (cell[0] != '0' || cell.size() == 1)) return {head.integer(), {}};
  return IdOfRareCell(cell);
}

}  // namespace rowmill::data
