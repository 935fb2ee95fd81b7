#include "data/values.h"

#include <fast_float/fast_float.h>
#include <fmt/format.h>

namespace rowmill {

bool IsMissing(std::string_view cell) {
  switch (cell.size()) {
    case 0:
      return true;
    case 1:
      return cell[0] == '?';
    case 2:
      return EqualsIgnoringCase(cell, "na") || cell == "\\N";
    case 3:
      return EqualsIgnoringCase(cell, "n/a");
    case 4:
      return EqualsIgnoringCase(cell, "null") || EqualsIgnoringCase(cell, "#n/a");
    default:
      return false;
  }
}

std::optional<double> ParseNumber(std::string_view cell) {
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  double value = 0;
  const char* end = cell.data() + cell.size();
  const auto [stop, error] = fast_float::from_chars(cell.data(), end, value);
  if (error == std::errc::invalid_argument || stop != end) return std::nullopt;
  return value + 0.0;  // Minus zero is zero.
}

std::string CanonicalLabel(std::string_view cell) {
  if (const auto number = ParseNumber(cell)) return fmt::format("{}", *number);
  if (cell.size() > 1 && cell.ends_with('.')) cell.remove_suffix(1);
  return Lower(cell);
}

}  // namespace rowmill
