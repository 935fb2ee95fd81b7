#include "data/cells/times.h"

#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <ctime>

#include "base/text.h"
#include "data/cells/typed_cell.h"
#include "data/cells/values.h"

namespace rowmill::data {
namespace {

std::optional<int64_t> StartOfDay(int year, int month, int day) {
  const auto date = std::chrono::year(year) / month / day;
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch().count() * kSecondsInDay;
}

}  // namespace

double SecondsOfCount(double count) {
  constexpr double kMostSeconds = 1e11;  // The year 5138.
  while (std::abs(count) >= kMostSeconds) count /= 1000;
  return count;
}

std::string Moment::DateText() const {
  const std::chrono::year_month_day date(
      std::chrono::sys_days(std::chrono::days(FloorDivide(seconds, kSecondsInDay) % (1 << 23))));
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()));
}

std::string Moment::Text() const {
  const int64_t in_day = (seconds % kSecondsInDay + kSecondsInDay) % kSecondsInDay;
  std::string text =
      fmt::format("{} {:02}:{:02}:{:02}", DateText(), in_day / 3600, in_day / 60 % 60, in_day % 60);
  if (nanoseconds == 0) return text;
  text += fmt::format(".{:09}", nanoseconds);
  while (text.ends_with("000")) text.resize(text.size() - 3);
  return text;
}

std::optional<Moment> ParseDate(std::string_view text) {
  std::array<char, 48> copy{};
  if (text.size() < 8 || text.size() >= copy.size() || !IsDigit(text[0]) ||
      (text[4] != '-' && text[4] != '/')) {
    return std::nullopt;
  }
  text.copy(copy.data(), text.size());
  const char* rest = copy.data();
  std::tm parts{};
  const auto take = [&](const char* format) {
    const char* after = strptime(rest, format, &parts);
    if (after != nullptr) rest = after;
    return after != nullptr;
  };

  if (!take(text[4] == '-' ? "%Y-%m-%d" : "%Y/%m/%d")) return std::nullopt;
  const std::optional<int64_t> day =
      StartOfDay(parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday);
  if (!day) return std::nullopt;
  Moment moment{*day};
  if (*rest == 0) return moment;

  if (!take(*rest == 'T' ? "T%H:%M" : " %H:%M")) return std::nullopt;
  if (take(":%S") && take(".")) {
    for (int64_t place = 100'000'000; IsDigit(*rest); place /= 10)
      moment.nanoseconds += place * (*rest++ - '0');
  }
  if (*rest != 0 && !take(" UTC")) take(" %z");
  if (*rest != 0) return std::nullopt;
  moment.seconds += parts.tm_hour * 3600 + parts.tm_min * 60 + parts.tm_sec - parts.tm_gmtoff;
  return moment;
}

std::optional<int64_t> ParseTime(std::string_view cell) {
  if (IsTyped(cell) && TypedCell::Of(cell).is_time()) return TypedCell::Of(cell).Seconds();
  const std::optional<double> count = ParseNumber(cell);
  if (!count) {
    const std::optional<Moment> moment = ParseDate(cell);
    return moment ? std::optional(moment->seconds) : std::nullopt;
  }
  if (!std::isfinite(*count)) return std::nullopt;
  if (*count >= 1900'01'01 && *count < 2200'01'01) {
    const auto digits = static_cast<int>(*count);
    if (const auto day = StartOfDay(digits / 10000, digits / 100 % 100, digits % 100)) return day;
  }
  return static_cast<int64_t>(std::floor(SecondsOfCount(*count)));
}

std::optional<double> SecondsOf(std::string_view cell, std::optional<double> number) {
  if (number && std::isfinite(*number)) return SecondsOfCount(*number);
  const std::optional<Moment> moment = ParseDate(cell);
  if (!moment) return std::nullopt;
  return static_cast<double>(moment->seconds) + 1e-9 * static_cast<double>(moment->nanoseconds);
}

bool IsRecentEpoch(double count) {
  if (!(count > 0 && count < 1e19)) return false;
  return SecondsOfCount(count) >= 631'152'000 && SecondsOfCount(count) < 2'208'988'800;
}

table::Key KeyOfTime(TimePart part, int64_t seconds) {
  const int64_t day = FloorDivide(seconds, kSecondsInDay);
  if (part == TimePart::kDay) return static_cast<table::Key>(day);
  if (part == TimePart::kWeekday)
    return static_cast<table::Key>((day % 7 + 10) % 7);  // Day 0: Thursday.
  return static_cast<table::Key>((FloorDivide(seconds, 3600) % 24 + 24) % 24);
}

std::string TextOfTimeKey(TimePart part, table::Key key) {
  constexpr std::array kDays = {"Monday", "Tuesday",  "Wednesday", "Thursday",
                                "Friday", "Saturday", "Sunday"};
  if (key == table::kMissingKey) return "";
  if (part == TimePart::kDay) return Moment{static_cast<int32_t>(key) * kSecondsInDay}.DateText();
  return part == TimePart::kWeekday ? kDays[key % kDays.size()] : std::to_string(key);
}

}  // namespace rowmill::data
