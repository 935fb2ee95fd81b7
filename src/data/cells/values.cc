#include "data/cells/values.h"

#include <fast_float/fast_float.h>
#include <fmt/format.h>

#include "data/cells/cell_rules.h"
#include "data/cells/typed_cell.h"

namespace rowmill::data {
namespace {

constexpr std::string_view kSpecialBytes("\\\t\n\r\0", 5);
constexpr std::string_view kEscapeLetters = "\\tnr0";
// At the start of a cell, these open a quote or a formula.
constexpr std::string_view kHazards = "\"=+-@";

}  // namespace

bool IsMissing(std::string_view cell) {
  static const MissingWords words = MissingWords::AmongIds({});
  return words.Has(cell);
}

bool IsMissingNumber(std::string_view cell) {
  static const MissingWords words = MissingWords::AmongNumbers({});
  return words.Has(cell);
}

std::optional<double> ParseNumber(std::string_view cell) {
  if (IsTyped(cell)) return TypedCell::Of(cell).Number();
  constexpr std::string_view kMinusSign = "\u2212";
  const bool negated = cell.starts_with(kMinusSign);
  if (negated || cell.starts_with('+')) {
    cell.remove_prefix(negated ? kMinusSign.size() : 1);
    if (cell.starts_with('-')) return std::nullopt;
  }
  double value = 0;
  const char* end = cell.data() + cell.size();
  const auto [stop, error] = fast_float::from_chars(cell.data(), end, value);
  if (error == std::errc::invalid_argument || stop != end) return std::nullopt;
  return (negated ? -value : value) + 0.0;  // Minus zero is zero.
}

table::Id IdOfRareCell(std::string_view cell) {
  // Long integers, eight digits at a time. Up to 19 cannot overflow.
  if (cell.size() > 8 && cell.size() < 20 && cell[0] != '0') {
    const size_t leading = (cell.size() - 1) % 8 + 1;
    const ShortCell head(cell.substr(0, leading));
    bool digits = head.is_integer();
    table::Key key = head.integer();
    for (size_t at = leading; at < cell.size(); at += 8) {
      const ShortCell eight({cell.data() + at, 8});
      digits &= eight.is_integer();
      key = key * 100'000'000 + eight.integer();
    }
    if (digits) return {key, {}};
  }
  return table::IdOf(cell);
}

std::string EscapeTsv(std::string_view text) {
  const bool is_hazard = !text.empty() && kHazards.find(text[0]) != text.npos && !ParseNumber(text);
  std::string escaped = is_hazard ? "\\" : "";
  for (const char c : text) {
    const size_t special = kSpecialBytes.find(c);
    if (special != text.npos) escaped += '\\';
    escaped += special != text.npos ? kEscapeLetters[special] : c;
  }
  return escaped;
}

std::string UnescapeTsv(std::string_view text) {
  if (text.size() > 1 && text[0] == '\\' && kHazards.find(text[1]) != text.npos)
    text.remove_prefix(1);
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t special =
        text[i] == '\\' ? kEscapeLetters.find_first_of(text.substr(i + 1, 1)) : text.npos;
    plain += special != text.npos ? kSpecialBytes[special] : text[i];
    if (special != text.npos) ++i;
  }
  return plain;
}

std::string CanonicalLabel(std::string_view cell) {
  if (IsTyped(cell)) return CanonicalLabel(TextOfCell(cell));
  if (cell == "-1" || (cell.size() == 1 && IsDigit(cell[0]))) return std::string(cell);
  if (const auto number = ParseNumber(cell)) return fmt::format("{}", *number);
  if (cell.size() > 1 && cell.ends_with('.')) cell.remove_suffix(1);
  return Lower(cell);
}

}  // namespace rowmill::data
