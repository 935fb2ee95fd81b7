#include "data/text/number_style.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "data/source/file_layout.h"

namespace rowmill::data {
namespace {

// The length of the mark between thousands that starts `text`, or 0.
size_t GroupMark(std::string_view text, char decimal_mark) {
  // The last two are the no-break space and its narrow form.
  for (const std::string_view mark : {decimal_mark == ',' ? "." : ",", "\u00a0", "\u202f"}) {
    if (text.starts_with(mark)) return mark.size();
  }
  return decimal_mark == ',' && text.starts_with(' ') ? 1 : 0;
}

// How one column's cells can be read.
struct NumberTally {
  size_t filled = 0;
  size_t with_point = 0;
  size_t with_comma = 0;
  size_t plain = 0;
  std::string_view two_ways;  // A cell such as 1,234.

  void Add(std::string_view cell) {
    if (IsMissingNumber(cell)) return;
    const bool is_plain = ParseNumber(cell).has_value();
    const bool point = is_plain || PlainNumber(cell, '.');
    const bool comma = PlainNumber(cell, ',').has_value();
    ++filled;
    plain += is_plain ? 1 : 0;
    with_point += point ? 1 : 0;
    with_comma += comma ? 1 : 0;
    if (point && comma && cell.find(',') != cell.npos) two_ways = cell;
  }

  // A stray word is reported later, as in any column of numbers.
  bool Fits(size_t numbers) const { return numbers + filled / 100 >= filled; }
};

}  // namespace

std::optional<std::string> PlainNumber(std::string_view cell, char mark) {
  std::string plain;
  const auto take_digits = [&] {
    const size_t count = std::min(cell.find_first_not_of("0123456789"), cell.size());
    plain += cell.substr(0, count);
    cell.remove_prefix(count);
    return count;
  };
  if (cell.starts_with('-') || cell.starts_with('+')) {
    plain += cell[0];
    cell.remove_prefix(1);
  }
  const bool from_zero = cell.starts_with('0');
  const size_t leading = take_digits();
  if (leading == 0) return std::nullopt;
  while (const size_t length = GroupMark(cell, mark)) {
    cell.remove_prefix(length);
    if (leading > 3 || from_zero || take_digits() != 3) return std::nullopt;
  }
  if (cell.starts_with(mark)) {
    plain += '.';
    cell.remove_prefix(1);
    if (take_digits() == 0) return std::nullopt;
  }
  if (cell.empty()) return plain;
  plain += cell;
  return (cell[0] | 0x20) == 'e' && ParseNumber(plain) ? std::optional(plain) : std::nullopt;
}

bool MayHaveNumberMarks(std::string_view text, const Dialect& dialect) {
  return text.find(dialect.separator == "," ? '"' : ',') != text.npos ||
         text.find("\u00a0") != text.npos;
}

NumberStyle SniffNumberStyle(std::span<const std::vector<std::string>> rows, const FileLayout& file,
                             std::string_view chosen, char known_mark) {
  const size_t columns = file.columns.names.size();
  std::vector<NumberTally> tallies(columns);
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < std::min(columns, row.size()); ++i) tallies[i].Add(row[i]);
  }
  bool needs_point = false;
  bool needs_comma = false;
  std::string_view two_ways;
  for (const NumberTally& tally : tallies) {
    needs_point |= tally.Fits(tally.with_point) && tally.with_point > tally.with_comma;
    needs_comma |= tally.Fits(tally.with_comma) && tally.with_comma > tally.with_point;
    if (tally.Fits(tally.with_point) && tally.with_point == tally.with_comma &&
        !tally.two_ways.empty()) {
      two_ways = tally.two_ways;
    }
  }
  // Spreadsheets separate cells by semicolons where the comma is the decimal mark. In a file that
  // is separated by commas the mark is a point, whatever the model was trained on.
  const bool semicolons = file.dialect.separator == ";";
  const bool is_open = needs_point == needs_comma;
  if (known_mark == ',' && file.dialect.separator == "," && two_ways.empty()) known_mark = 0;
  if (chosen.empty() && known_mark == 0 && !two_ways.empty() && is_open && !semicolons) {
    throw InputError(
        "{}: '{}' may have a decimal comma or one between thousands. Say which with --decimal "
        "comma or --decimal point",
        file.name, Printable(two_ways));
  }
  const bool comma = !chosen.empty()              ? chosen == "comma"
                     : is_open && known_mark != 0 ? known_mark == ','
                     : needs_point                ? needs_comma && semicolons
                                                  : needs_comma || !two_ways.empty();
  NumberStyle style{comma ? ',' : '.'};
  for (const NumberTally& tally : tallies) {
    style.columns.push_back(
        comma ? tally.Fits(tally.with_comma)
              : tally.Fits(tally.with_point) &&
                    (tally.plain < tally.with_point || !chosen.empty() || known_mark == '.'));
  }
  if (std::ranges::count(style.columns, true) == 0) style.columns.clear();
  return style;
}

}  // namespace rowmill::data
