// Working out how a CSV or TSV file is written.

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/log.h"
#include "base/text.h"
#include "data/file_layout.h"
#include "data/values.h"

namespace rowmill {
namespace {

constexpr size_t kSniffedLines = 100;

using Row = std::vector<std::string>;

// The start of a file as one dialect reads it.
struct Reading {
  Dialect dialect;
  std::vector<Row> rows;
  std::vector<uint64_t> lines;
  size_t columns = 0;  // The commonest number of cells.
  size_t votes = 0;    // How many rows have that number.
};

Reading ReadWith(Dialect dialect, const FileStart& start, size_t most = kSniffedLines) {
  Reading reading{dialect};
  RecordSplitter splitter(start.text, dialect, 1, start.is_end);
  std::map<size_t, size_t> votes;
  std::string_view record;
  for (uint64_t line = 0; reading.rows.size() < most && splitter.Next(record, line);) {
    reading.rows.push_back(SplitCells(record, dialect.separator));
    reading.lines.push_back(line);
    const size_t cells = reading.rows.back().size();
    if (++votes[cells] > reading.votes || (votes[cells] == reading.votes && reading.columns == 1)) {
      reading.votes = votes[cells];
      reading.columns = cells;
    }
  }
  return reading;
}

// The separator that gives the most lines one number of cells. Commas also stand inside numbers and
// the others inside lists, so among equals the one that fits the first line wins, then a tab, and
// then whichever gives more cells.
Reading BestReading(const FileStart& start, char line_end) {
  const auto score = [](const Reading& r) {
    const char separator = r.dialect.separator;
    return std::tuple(r.columns > 1, !r.rows.empty(), (r.votes * 10 + 5) / (r.rows.size() + 1),
                      !r.rows.empty() && r.rows[0].size() == r.columns, separator == '\t',
                      r.columns + (separator == ';' ? 2 : 0));
  };
  Reading best = ReadWith({',', line_end}, start);
  for (const char separator : {'\t', ';', '|'}) {
    Reading other = ReadWith({separator, line_end}, start);
    if (other.columns > 1 && score(other) > score(best)) best = std::move(other);
  }
  if (best.columns != 1) return best;
  Reading spaced = ReadWith({' ', line_end}, start);
  return spaced.columns > 1 && spaced.votes * 10 >= spaced.rows.size() * 9 ? spaced : best;
}

size_t FilledCells(const Row& row) {
  return row.size() - static_cast<size_t>(std::ranges::count(row, ""));
}

bool IsNumber(std::string_view cell) {
  return ParseNumber(cell) || PlainNumber(cell, ',') || PlainNumber(cell, '.');
}

// A header has words above columns of numbers. Where there are no numbers, it has a word of its own
// above a column of a few repeated ones.
bool DiffersFromBody(const Row& first, std::span<const Row> body) {
  int numeric_votes = 0;
  bool stands_out = false;
  bool recurs = false;
  for (size_t column = 0; column < first.size(); ++column) {
    std::set<std::string_view> values;
    size_t filled = 0;
    size_t numbers = 0;
    for (const Row& row : body) {
      if (row.size() != first.size() || IsMissing(row[column])) continue;
      values.insert(row[column]);
      ++filled;
      numbers += IsNumber(row[column]) ? 1 : 0;
    }
    if (IsMissing(first[column])) continue;
    if (numbers * 5 > filled * 4) numeric_votes += IsNumber(first[column]) ? -1 : 1;
    recurs = recurs || values.contains(first[column]);
    stands_out = stands_out || (values.size() == 2 && filled >= 6);
  }
  return numeric_votes != 0 ? numeric_votes > 0 : stands_out && !recurs;
}

// pandas names unnamed columns 0, 1, 2 and so on.
bool CountsFromZero(const Row& row) {
  for (size_t i = 0; i < row.size(); ++i) {
    if (row[i] != std::to_string(i)) return false;
  }
  return row.size() > 3;
}

bool IsHeader(const Row& first, std::span<const Row> body, const ColumnNames* expected,
              std::string_view label_name) {
  if (expected != nullptr && expected->from_header) {
    std::set<std::string> names;
    for (const std::string& name : expected->names) names.insert(FoldName(name));
    size_t known = 0;
    for (const std::string& cell : first) known += names.erase(FoldName(cell));
    if (known * 2 > std::min(first.size(), expected->names.size())) return true;
  }
  // The label's name settles it where the other names are numbers, unless it is also a value.
  for (size_t column = 0; column < first.size(); ++column) {
    const std::string name = Lower(first[column]);
    if (name.empty() || IsNumber(name) ||
        (name != "label" && name != "click" && name != Lower(label_name)))
      continue;
    const auto is_number = [&](const Row& row) {
      return column < row.size() && IsNumber(row[column]);
    };
    const auto is_same = [&](const Row& row) {
      return column < row.size() && row[column] == first[column];
    };
    if (name == "label" && std::ranges::none_of(body, is_same)) return true;
    if (std::ranges::all_of(body, is_number) || name == Lower(label_name)) return true;
  }
  return CountsFromZero(first) || DiffersFromBody(first, body);
}

// Empty and repeated names become unique.
ColumnNames NamesFromHeader(const Row& header) {
  ColumnNames columns{.from_header = true};
  std::set<std::string> taken;
  for (size_t i = 0; i < header.size(); ++i) {
    std::string name = header[i].empty() ? std::to_string(i + 1) : header[i];
    while (!taken.insert(name).second) name += fmt::format(".{}", i + 1);
    columns.Add(std::move(name));
  }
  return columns;
}

// Positions, or Criteo's own names for its layout.
ColumnNames NamesWithoutHeader(const Reading& reading) {
  const bool criteo = reading.columns == 40 && reading.dialect.separator == '\t';
  ColumnNames columns;
  for (size_t i = 0; i < reading.columns; ++i) {
    columns.Add(!criteo  ? std::to_string(i + 1)
                : i == 0 ? "label"
                : i < 14 ? fmt::format("I{}", i)
                         : fmt::format("C{}", i - 13));
  }
  return columns;
}

std::vector<size_t> PlacesByName(const ColumnNames& own, const ColumnNames& expected) {
  std::map<std::string, size_t> exact;
  std::map<std::string, size_t> any_case;
  for (size_t i = 0; i < own.names.size(); ++i) {
    exact.emplace(own.names[i], i);
    any_case.emplace(FoldName(own.names[i]), i);
  }
  std::vector<size_t> places;
  for (const std::string& name : expected.names) {
    const auto loose = any_case.find(FoldName(name));
    places.push_back(exact.contains(name)      ? exact[name]
                     : loose != any_case.end() ? loose->second
                                               : FileLayout::kAbsent);
  }
  return places;
}

std::vector<size_t> PlacesByPosition(const FileLayout& file, uint64_t line,
                                     const ColumnNames& expected) {
  const size_t cells = file.columns.names.size();
  const bool lacks_label = expected.label && cells + 1 == expected.names.size();
  if (cells != expected.names.size() && !lacks_label) {
    throw InputError("{}:{}: found {} columns, expected {}{}", file.name, line, cells,
                     expected.names.size(),
                     expected.label ? ", or one fewer without the label" : "");
  }
  std::vector<size_t> places;
  for (size_t column = 0, place = 0; column < expected.names.size(); ++column) {
    places.push_back(lacks_label && column == expected.label ? FileLayout::kAbsent : place++);
  }
  return places;
}

void MatchColumns(const ColumnNames* expected, uint64_t line, FileLayout& file) {
  const bool has_header = file.columns.from_header;
  if (expected == nullptr) expected = &file.columns;
  if (has_header) file.places = PlacesByName(file.columns, *expected);
  if (!has_header ||
      (!expected->from_header && std::ranges::count(file.places, FileLayout::kAbsent) > 1)) {
    file.places = PlacesByPosition(file, line, *expected);
  }
  file.is_plain = file.places.size() == file.columns.names.size() && !file.ends_with_separator &&
                  file.numbers.columns.empty();
  for (size_t i = 0; i < file.places.size(); ++i) file.is_plain &= file.places[i] == i;
}

// Where the table starts, below any title or notes, and whether it has a header.
std::pair<size_t, bool> FindTop(const Reading& reading, FunctionRef<bool(size_t row)> is_header) {
  constexpr size_t kMostNotes = 20;
  const std::vector<Row>& rows = reading.rows;
  if (reading.columns == 1) return {0, is_header(0)};
  // Notes and group names fill fewer cells than the header below them, which may leave one empty.
  size_t full = 0;
  while (full + 1 < std::min(rows.size(), kMostNotes) &&
         FilledCells(rows[full]) < std::max<size_t>(reading.columns - 1, 2)) {
    ++full;
  }
  if (full != 0 && std::ranges::none_of(rows[full], IsNumber) && is_header(full))
    return {full, true};

  // A title fills one cell, and is no example: it has too few cells, or a header follows it.
  size_t first = 0;
  while (first + 1 < rows.size() && FilledCells(rows[first]) == 1) ++first;
  if (is_header(first)) return {first, true};
  size_t whole = 0;
  while (whole < first && rows[whole].size() != reading.columns) ++whole;
  return {whole, false};
}

// Whether the last of each row's cells is only the gap after a final separator. In a file without a
// header it may instead be a column that is seldom filled.
bool EndsWithSeparator(const Reading& reading, size_t first, bool has_header, bool is_whole,
                       const ColumnNames* expected) {
  constexpr size_t kEnoughRows = 20;
  const std::span<const Row> body = std::span(reading.rows).subspan(first + (has_header ? 1 : 0));
  const auto ends_empty = [](const Row& row) { return row.back().empty(); };
  if (reading.columns < 3 || !std::ranges::all_of(body, ends_empty)) return false;
  const Row& top = reading.rows[first];
  if (has_header) return top.back().empty() || top.size() + 1 == reading.columns;
  if (expected != nullptr) return reading.columns == expected->names.size() + 1;
  return reading.dialect.separator == '\t' && reading.columns >= 40 && reading.columns <= 41
             ? reading.columns == 41
             : is_whole && body.size() >= kEnoughRows;
}

// Whether some cell could hold a decimal comma or a mark between thousands.
bool MayHaveMarks(std::string_view text, char separator) {
  return text.find(separator == ',' ? '"' : ',') != text.npos || text.find("\u00a0") != text.npos;
}

}  // namespace

std::shared_ptr<FileLayout> SniffTable(const FileStart& start, char line_end,
                                       const ReadOptions& options, const ColumnNames* expected,
                                       std::string_view label_name) {
  Reading reading = BestReading(start, line_end);
  if (reading.rows.empty()) return nullptr;
  if (reading.columns > kMaxColumns) {
    throw InputError("{}: more than {} columns, which is the limit", start.name,
                     FormatCount(kMaxColumns));
  }
  const auto [first, has_header] = FindTop(reading, [&](size_t row) {
    const std::span<const Row> rows = reading.rows;
    return options.header.empty()
               ? IsHeader(rows[row], rows.subspan(row + 1), expected, label_name)
               : options.header == "yes" && (row == 0 || FilledCells(rows[0]) == 1);
  });
  for (size_t title = 0; title < first; ++title) {
    log::InfoOnce(
        fmt::format("{}:{}: passing over a title line", start.name, reading.lines[title]));
  }

  auto file = std::make_shared<FileLayout>();
  file->name = start.name;
  file->dialect = reading.dialect;
  file->leading_records = first + (has_header ? 1 : 0);
  // What follows is judged by more rows, where it matters.
  const bool has_marks =
      !options.decimal.empty() || MayHaveMarks(start.text, file->dialect.separator);
  const auto ends_empty = [](const Row& row) { return row.back().empty(); };
  if (has_marks ||
      std::ranges::all_of(std::span(reading.rows).subspan(file->leading_records), ends_empty)) {
    reading.rows = ReadWith(file->dialect, start, SIZE_MAX).rows;
  }
  file->ends_with_separator = EndsWithSeparator(reading, first, has_header, start.is_end, expected);
  if (file->ends_with_separator) reading.rows[first].resize(--reading.columns);
  file->columns = has_header ? NamesFromHeader(reading.rows[first]) : NamesWithoutHeader(reading);
  if (has_marks) {
    file->numbers = SniffNumberStyle(std::span(reading.rows).subspan(file->leading_records),
                                     file->columns.names.size(), file->dialect.separator,
                                     options.decimal, start.name);
    if (file->numbers.mark == ',' && options.decimal.empty())
      log::InfoOnce(start.name + ": numbers have a decimal comma. If not, give --decimal point");
  }

  MatchColumns(expected, reading.lines[first], *file);
  return file;
}

std::shared_ptr<FileLayout> RenderedTable(const FileStart& start, const ColumnNames* expected) {
  auto file = std::make_shared<FileLayout>();
  file->name = start.name;
  file->dialect.separator = '\t';
  file->leading_records = 1;
  file->columns = NamesFromHeader(ReadWith(file->dialect, start, 1).rows.at(0));
  MatchColumns(expected, 0, *file);
  return file;
}

}  // namespace rowmill
