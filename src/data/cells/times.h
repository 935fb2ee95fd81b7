// Dates and times in cells: how they are read, and the parts of them that a model learns from.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "table/keys/key.h"

namespace rowmill::data {

inline constexpr int64_t kSecondsInDay = 86'400;

// For a positive divisor.
constexpr int64_t FloorDivide(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

// In UTC.
struct Moment {
  int64_t seconds = 0;  // Since 1970.
  int64_t nanoseconds = 0;

  bool is_midnight() const { return seconds % kSecondsInDay == 0 && nanoseconds == 0; }
  std::string DateText() const;  // 2024-01-31
  std::string Text() const;      // 2024-01-31 08:30:00.250
};

// A date that starts with its year, perhaps with a time and a zone: 2024-01-31, 2024/1/31 8:30 or
// 2024-01-31T08:30:00.25+01:00. Dates that start with a day or a month could be read in two ways.
std::optional<Moment> ParseDate(std::string_view text);

// For a finite count of seconds or of their thousandths, millionths or billionths, which its size
// tells apart.
double SecondsOfCount(double count);

// The seconds since 1970 of any cell that is a time: a date, a number such as 20240131, or such a
// count.
std::optional<int64_t> ParseTime(std::string_view cell);

// For putting events in order: the seconds of a date, or of any `number` that the cell stands for.
std::optional<double> SecondsOf(std::string_view cell, std::optional<double> number);

// Whether a number, as such a count, falls between 1990 and 2040.
bool IsRecentEpoch(double count);

// A model gets each of these as an id. None is a quantity, which would be extrapolated.
enum class TimePart { kHour, kWeekday, kDay };
inline constexpr std::array<std::string_view, 3> kTimePartNames = {"hour", "weekday", "day"};

table::Key KeyOfTime(TimePart part, int64_t seconds);
// 8, Monday or 2024-01-31.
std::string TextOfTimeKey(TimePart part, table::Key key);

}  // namespace rowmill::data
