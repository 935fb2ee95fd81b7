// A cell is text, or else a number, a truth value or a time from a typed column. Both are spans of
// bytes, so one batch can hold cells from any files. No text has a zero byte, and a typed cell
// starts with one. Its type follows, and then its value: in six bytes if it fits, or else in eight.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace rowmill::data {

inline bool IsTyped(std::string_view cell) { return !cell.empty() && cell[0] == 0; }

struct TypedCell {
  enum Type : uint8_t {
    kInteger = 1,
    kUnsigned,
    kBoolean,
    kWholeFloat,  // A float without a fraction, as an integer.
    kFloat32,     // For this and the next, the value is the float's bits.
    kFloat64,
    kDays,  // Since 1970, as are the rest.
    kSeconds,
    kMilliseconds,
    kMicroseconds,
    kNanoseconds,
  };

  static constexpr size_t kShortBytes = 8;

  Type type = kInteger;
  int64_t value = 0;

  static TypedCell Of(std::string_view cell) {
    return {static_cast<Type>(cell[1]), cell.size() == kShortBytes
                                            ? LoadBytes<int64_t>(cell.data()) >> 16
                                            : LoadBytes<int64_t>(cell.data() + 2)};
  }

  bool is_short() const { return value << 16 >> 16 == value; }
  // The cell as one word, if it is_short.
  uint64_t word() const { return static_cast<uint64_t>(value) << 16 | uint64_t{type} << 8; }
  // Appends the cell, whether it is short or long.
  void AppendTo(std::string& out) const;

  bool is_integer() const { return type == kInteger || type == kWholeFloat; }
  bool is_time() const { return type >= kDays; }
  // Nothing for a time. A float32 counts as the shortest decimal that gives it, as in a text file.
  std::optional<double> Number() const;
  // Since 1970, rounded down. For a time.
  int64_t Seconds() const;
  // As Python would print it. A time is in UTC: 2024-01-31, or 2024-01-31 08:30:00.250.
  std::string Text() const;
};

// For what is shown to people, and for decisions that must be the same in every format.
inline std::string TextOfCell(std::string_view cell) {
  return IsTyped(cell) ? TypedCell::Of(cell).Text() : std::string(cell);
}

}  // namespace rowmill::data
