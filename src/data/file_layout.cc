#include "data/file_layout.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "data/values.h"

namespace rowmill {
namespace {

constexpr size_t kSniffedRecords = 100;

using Row = std::vector<std::string>;

// The start of a file as one dialect reads it.
struct Reading {
  Dialect dialect;
  std::vector<Row> rows;
  std::vector<uint64_t> lines;
  size_t columns = 0;  // The commonest number of cells.
  size_t votes = 0;    // How many rows have that number.
};

Reading ReadWith(Dialect dialect, std::string_view start, bool is_end) {
  Reading reading{dialect};
  RecordSplitter splitter(start, dialect, 1, is_end);
  std::map<size_t, size_t> votes;
  std::string_view record;
  for (uint64_t line = 0; reading.rows.size() < kSniffedRecords && splitter.Next(record, line);) {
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
// the others inside lists, so among equals a tab wins, and then whichever gives more cells.
Reading BestReading(std::string_view start, bool is_end) {
  const bool only_returns = start.find('\n') == start.npos && start.find('\r') != start.npos;
  const auto score = [](const Reading& r) {
    const char separator = r.dialect.separator;
    return std::tuple(r.columns > 1, !r.rows.empty(), (r.votes * 10 + 5) / (r.rows.size() + 1),
                      separator == '\t', r.columns + (separator == ';' ? 2 : 0));
  };
  Reading best = ReadWith({',', only_returns ? '\r' : '\n'}, start, is_end);
  for (const char separator : {'\t', ';', '|'}) {
    Reading other = ReadWith({separator, best.dialect.line_end}, start, is_end);
    if (other.columns > 1 && score(other) > score(best)) best = std::move(other);
  }
  return best;
}

size_t FilledCells(const Row& row) {
  return row.size() - static_cast<size_t>(std::ranges::count(row, ""));
}

bool IsNumber(std::string_view cell) { return ParseNumber(cell).has_value(); }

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
    for (const std::string& name : expected->names) names.insert(Lower(name));
    size_t known = 0;
    for (const std::string& cell : first) known += names.erase(Lower(cell));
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
    columns.names.push_back(std::move(name));
  }
  return columns;
}

// Positions, or Criteo's own names for its layout.
ColumnNames NamesWithoutHeader(const Reading& reading) {
  const bool criteo = reading.columns == 40 && reading.dialect.separator == '\t';
  ColumnNames columns;
  for (size_t i = 0; i < reading.columns; ++i) {
    columns.names.push_back(!criteo  ? std::to_string(i + 1)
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
    any_case.emplace(Lower(own.names[i]), i);
  }
  std::vector<size_t> places;
  for (const std::string& name : expected.names) {
    const auto loose = any_case.find(Lower(name));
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

}  // namespace

std::optional<size_t> ColumnNames::Find(std::string_view name) const {
  auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    found =
        std::ranges::find_if(names, [&](const auto& own) { return EqualsIgnoringCase(own, name); });
  }
  if (found != names.end()) return found - names.begin();
  size_t position = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data(), end, position).ptr != end) return std::nullopt;
  return position >= 1 && position <= names.size() ? std::optional(position - 1) : std::nullopt;
}

std::shared_ptr<FileLayout> SniffLayout(const std::string& name, std::string_view start,
                                        bool is_end, const ReadOptions& options,
                                        const ColumnNames* expected, std::string_view label_name) {
  if (start.substr(0, 64).find('\0') != start.npos) {
    throw InputError("{}: this is not a text file: it starts with '{}'", name,
                     Printable(start, 12));
  }
  const Reading reading = BestReading(start, is_end);
  if (reading.rows.empty()) return nullptr;
  if (reading.columns > kMaxColumns) {
    throw InputError("{}: more than {} columns, which is the limit", name,
                     FormatCount(kMaxColumns));
  }

  // A title fills one cell, and is no example: it has too few cells, or a header follows it.
  const std::span<const Row> rows = reading.rows;
  size_t first = 0;
  while (reading.columns > 1 && first + 1 < rows.size() && FilledCells(rows[first]) == 1) ++first;
  const auto is_header = [&](size_t row) {
    return options.header.empty() ? IsHeader(rows[row], rows.subspan(row + 1), expected, label_name)
                                  : options.header == "yes";
  };
  const bool has_header = is_header(first);
  if (!has_header) {
    const auto is_whole = [&](const Row& row) { return row.size() == reading.columns; };
    first = static_cast<size_t>(
        std::find_if(rows.begin(), rows.begin() + static_cast<ptrdiff_t>(first), is_whole) -
        rows.begin());
  }
  for (size_t title = 0; title < first; ++title) {
    log::InfoOnce(fmt::format("{}:{}: passing over a title line", name, reading.lines[title]));
  }

  auto file = std::make_shared<FileLayout>();
  file->name = name;
  file->dialect = reading.dialect;
  file->leading_records = first + (has_header ? 1 : 0);
  file->columns = has_header ? NamesFromHeader(rows[first]) : NamesWithoutHeader(reading);
  if (expected == nullptr) expected = &file->columns;
  if (has_header) file->places = PlacesByName(file->columns, *expected);
  if (!has_header ||
      (!expected->from_header && std::ranges::count(file->places, FileLayout::kAbsent) > 1)) {
    file->places = PlacesByPosition(*file, reading.lines[first], *expected);
  }
  file->in_expected_order = file->places.size() == file->columns.names.size();
  for (size_t i = 0; i < file->places.size(); ++i) {
    file->in_expected_order = file->in_expected_order && file->places[i] == i;
  }
  return file;
}

}  // namespace rowmill
