#include "graph/text_table.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "base/text.h"

namespace rowmill {
namespace {

using Row = TextTable::Row;

constexpr size_t kLeadingRows = 1000;
constexpr size_t kSniffedRows = 100;
constexpr size_t kMostTitles = 5;

constexpr std::array<std::string_view, 39> kHeaderWords = {
    "",         "node",     "source",   "target", "src",       "dst",    "dest",    "destination",
    "from",     "to",       "fromnode", "tonode", "head",      "tail",   "subject", "predicate",
    "object",   "relation", "rel",      "type",   "edgetype",  "weight", "user",    "item",
    "product",  "movie",    "customer", "rating", "timestamp", "label",  "labels",  "class",
    "category", "split",    "set",      "name",   "entity",    "start",  "end"};

bool IsBlank(char c) { return c == ' ' || c == '\t'; }

// Calls visit(cell, whether it is a copy that will not last).
template <class Visit>
void ForEachCell(std::string_view record, char separator, const Visit& visit) {
  if (separator != ' ' || record.find('"') != record.npos) {
    CellCursor cursor(record, separator);
    for (std::string_view cell; cursor.Next(cell);) visit(cell, cursor.rewrote());
    return;
  }
  for (const char *at = record.data(), *end = at + record.size(); at != end;) {
    const char* stop = std::find_if(at, end, IsBlank);
    visit({at, stop}, false);
    at = std::find_if_not(stop, end, IsBlank);
  }
}

Row CellsOf(std::string_view record, char separator) {
  Row row;
  ForEachCell(record, separator, [&](std::string_view cell, bool /*copy*/) {
    if (row.size() <= kMaxColumns) row.push_back(ToUtf8(cell));
  });
  return row;
}

bool IsMarked(std::string_view record) {
  return record.starts_with('#') || record.starts_with('%');
}

// Where ids are hashtags, only a mark that stands apart starts a comment.
bool IsComment(std::string_view record, bool hashes_are_ids) {
  return IsMarked(record) && (!hashes_are_ids || record.size() == 1 || IsBlank(record[1]));
}

bool IsNumber(std::string_view cell) { return ParseNumber(cell) || PlainNumber(cell, ','); }
bool HasDigit(std::string_view cell) { return std::ranges::any_of(cell, IsDigit); }

// The start of a file as one separator reads it.
struct Reading {
  char separator = ',';
  std::vector<Row> rows;
  std::vector<uint64_t> lines;
  Row commented_header;  // The last comment before the first row.
  size_t columns = 0;    // The commonest number of cells.
  size_t votes = 0;      // How many rows have that number.
};

Reading ReadWith(const LineReader& file, char separator, bool hashes_are_ids, size_t most) {
  Reading reading{separator};
  RecordSplitter splitter(file.head(), {separator, file.line_end()}, 1, file.head_is_all());
  std::map<size_t, size_t> votes;
  std::string_view record;
  for (uint64_t line = 0; reading.rows.size() < most && splitter.Next(record, line);) {
    if (IsComment(record, hashes_are_ids)) {
      if (reading.rows.empty())
        reading.commented_header = CellsOf(Trim(record.substr(1)), separator);
      continue;
    }
    reading.rows.push_back(CellsOf(record, separator));
    reading.lines.push_back(line);
    const size_t cells = reading.rows.back().size();
    if (++votes[cells] < reading.votes) continue;
    reading.votes = votes[cells];
    reading.columns = cells;
  }
  return reading;
}

// Comments come first, or are prose. A mark glued to a word further down starts an id.
bool HashesAreIds(const LineReader& file) {
  RecordSplitter splitter(file.head(), {',', file.line_end()}, 1, file.head_is_all());
  std::string_view record;
  size_t rows = 0;
  size_t glued = 0;
  for (uint64_t line = 0; rows < kLeadingRows && splitter.Next(record, line);) {
    if (!IsMarked(record)) {
      if (rows++ == 0) glued = 0;
    } else if (record.size() > 1 && std::isalpha(static_cast<unsigned char>(record[1])) != 0 &&
               record.find_first_of(",;\t ") != record.npos) {
      ++glued;
    }
  }
  return glued != 0;
}

char BestSeparator(const LineReader& file, bool hashes_are_ids, bool ragged) {
  const auto share = [&](const Reading& r) {
    const auto split = std::ranges::count_if(r.rows, [](const Row& row) { return row.size() > 1; });
    const size_t fitting = ragged ? static_cast<size_t>(split) : r.columns > 1 ? r.votes : 0;
    return static_cast<double>(fitting) / static_cast<double>(r.rows.size() + 2);
  };
  Reading best = ReadWith(file, '\t', hashes_are_ids, kSniffedRows);
  for (const char separator : {';', ',', '|'}) {
    Reading other = ReadWith(file, separator, hashes_are_ids, kSniffedRows);
    if (share(other) > share(best) * 1.1) best = std::move(other);
  }
  // Spaces also stand inside names, so they win only where nothing else splits, or where the other
  // separator would leave several numbers in the first cell.
  const Reading spaced = ReadWith(file, ' ', hashes_are_ids, kSniffedRows);
  const auto starts_with_numbers = [](const Row& row) {
    const std::string padded = row[0] + std::string(8, ' ');
    const Row words = CellsOf(std::string_view(padded).substr(0, row[0].size()), ' ');
    return words.size() > 1 && ParseNumber(words[0]) && ParseNumber(words[1]);
  };
  const auto glued = static_cast<size_t>(std::ranges::count_if(best.rows, starts_with_numbers));
  return glued * 2 > best.rows.size() || (share(best) < 0.2 && share(spaced) >= 0.2)
             ? ' '
             : best.separator;
}

// "user" for "User_ID" and "user2".
std::string StemOf(std::string_view cell) {
  std::string stem = Squeezed(cell);
  while (!stem.empty() && IsDigit(stem.back())) stem.pop_back();
  if (stem.ends_with("id")) stem.resize(stem.size() - 2);
  return stem;
}

bool IsHeader(const Row& first, std::span<const Row> body, const TextTable::Hints& hints) {
  size_t known = 0;
  for (size_t column = 0; column < first.size(); ++column) {
    const std::string& cell = first[column];
    if (cell.empty() || IsNumber(cell)) continue;
    const std::string stem = StemOf(cell);
    size_t filled = 0;
    size_t numbers = 0;
    size_t with_digits = 0;
    bool recurs = false;
    for (const Row& row : body) {
      if (column >= row.size() || IsMissing(row[column])) continue;
      ++filled;
      numbers += IsNumber(row[column]) ? 1 : 0;
      with_digits += HasDigit(row[column]) ? 1 : 0;
      recurs = recurs || (HasDigit(cell) ? StemOf(row[column]) == stem : row[column] == cell);
    }
    if (filled != 0 && numbers == filled && !IsMissing(cell)) return true;
    if (filled >= 5 && with_digits == filled && !HasDigit(cell) && !IsMissing(cell)) return true;
    if (recurs) continue;
    if (std::ranges::any_of(
            hints.names, [&](const std::string& name) { return EqualsIgnoringCase(name, cell); }))
      return true;
    const std::string word = Squeezed(cell);
    if (column == 0 && (word == "id" || word == "nodeid" || word == "node")) return true;
    known +=
        std::ranges::count(kHeaderWords, stem) != 0 && (!stem.empty() || word.starts_with("id"))
            ? 1
            : 0;
  }
  return known >= 2;
}

// How many rows stand above the table.
size_t CountTitles(const Reading& reading, const LineReader& file, const TextTable::Hints& hints) {
  if (file.head().starts_with("%%MatrixMarket")) return 1;  // The line with its sizes.
  const auto is_title = [&](size_t i) {
    const Row& row = reading.rows[i];
    const auto filled = row.size() - static_cast<size_t>(std::ranges::count(row, ""));
    // The names of groups of columns, above the header.
    if (std::ranges::none_of(row, IsNumber) && (filled == 1 || filled + 1 < row.size()) &&
        IsHeader(reading.rows[i + 1], std::span(reading.rows).subspan(i + 2), hints))
      return true;
    if (hints.ragged)
      return !IsNumber(row[0]) && filled == 1 && row[0].find(' ') != std::string::npos;
    return filled == 1 || (row.size() != reading.columns && row.size() + 1 != reading.columns &&
                           !IsNumber(row[0]));
  };
  size_t titles = 0;
  while (reading.columns > 1 && titles < kMostTitles && titles + 1 < reading.rows.size() &&
         is_title(titles))
    ++titles;
  return titles;
}

}  // namespace

std::string Squeezed(std::string_view name) {
  std::string text = Lower(name);
  std::erase_if(text, [](unsigned char c) { return c < 128 && std::isalnum(c) == 0; });
  return text;
}

TextTable::TextTable(LineReader& lines, const ReadOptions& options, const Hints& hints)
    : lines_(lines),
      skip_bad_lines_(options.skip_bad_lines),
      ragged_(hints.ragged),
      hashes_are_ids_(HashesAreIds(lines)) {
  separator_ = BestSeparator(lines, hashes_are_ids_, ragged_);
  Reading reading = ReadWith(lines, separator_, hashes_are_ids_, kLeadingRows + kMostTitles + 1);
  if (reading.columns > kMaxColumns)
    throw InputError("{}: more than {} columns, which is the limit", name(),
                     FormatCount(kMaxColumns));
  lines.Start({separator_});
  if (reading.rows.empty()) return;

  size_t first = CountTitles(reading, lines, hints);
  for (size_t i = 0; i < first; ++i)
    notes_.push_back(fmt::format("{}:{}: passing over a title line", name(), reading.lines[i]));
  std::span<const Row> body = std::span(reading.rows).subspan(std::min(first, reading.rows.size()));
  const auto sniffed = [&](size_t from) {
    return body.subspan(from, std::min(kSniffedRows, body.size() - from));
  };
  has_header_ = !body.empty() && (options.header.empty() ? IsHeader(body[0], sniffed(1), hints)
                                                         : options.header == "yes");
  if (has_header_) {
    columns_ = body[0];
    body = body.subspan(1);
    ++first;
  } else if (options.header.empty() && reading.commented_header.size() == reading.columns &&
             IsHeader(reading.commented_header, {}, hints)) {
    columns_ = reading.commented_header;
    has_header_ = true;
  } else {
    columns_.resize(reading.columns);
  }
  first_line_ = first == 0 ? 1 : reading.lines[first - 1] + 1;

  // A separator may end every line.
  const auto ends_early = [&](const Row& row) {
    return row.size() < columns_.size() || row[columns_.size() - 1].empty();
  };
  while (columns_.size() > 1 && columns_.back().empty() && std::ranges::all_of(body, ends_early))
    columns_.pop_back();
  if (!has_header_ && columns_.size() == hints.header.size()) {
    columns_ = hints.header;
    has_header_ = borrows_header_ = true;
    notes_.push_back(fmt::format("{}: there is no header, so the columns are taken to be {}",
                                 name(), Printable(Join(columns_, ", "), 300)));
  }
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (!has_header_ || (columns_[i].empty() && i != 0) ||
        std::ranges::count(columns_, columns_[i]) > 1)
      columns_[i] = std::to_string(i + 1);
  }
  for (Row row : body.first(std::min(body.size(), kLeadingRows))) {
    while (row.size() > columns_.size() && row.back().empty()) row.pop_back();
    if (ragged_ || row.size() == columns_.size()) leading_.push_back(std::move(row));
  }
  if (!ragged_)
    numbers_ = SniffNumberStyle(leading_, columns_.size(), separator_, options.decimal, name());
}

std::optional<size_t> TextTable::Find(std::string_view column) const {
  auto found = std::ranges::find(columns_, column);
  if (found == columns_.end()) found = std::ranges::find(columns_, FoldName(column), FoldName);
  if (found != columns_.end()) return static_cast<size_t>(found - columns_.begin());
  const Id position = IdOf(column);
  if (position.name.empty() && position.key >= 1 && position.key <= columns_.size())
    return position.key - 1;
  return std::nullopt;
}

size_t TextTable::Require(std::string_view column, std::string_view flag) const {
  if (const std::optional<size_t> found = Find(column)) return *found;
  throw InputError("{}: {} is '{}', but {}", name(), flag, Printable(column),
                   has_header_
                       ? "the columns are " + Printable(Join(columns_, ", "), 300)
                       : fmt::format("the file has {} columns and no header", columns_.size()));
}

std::optional<size_t> TextTable::FindAny(std::initializer_list<std::string_view> names) const {
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (std::ranges::count(names, Squeezed(columns_[i])) != 0) return i;
  }
  return std::nullopt;
}

std::optional<double> TextTable::ParseIn(size_t column, std::string_view cell) const {
  if (!HasPlainNumbers(column)) {
    if (const auto plain = PlainNumber(cell, numbers_.mark)) return ParseNumber(*plain);
  }
  return ParseNumber(cell);
}

bool TextTable::HoldsNumbers(size_t column) const {
  size_t filled = 0;
  size_t numbers = 0;
  for (const Row& row : leading_) {
    if (column >= row.size() || IsMissing(row[column])) continue;
    ++filled;
    numbers += ParseIn(column, row[column]) ? 1 : 0;
  }
  // A stray word is then reported with its line.
  return numbers != 0 && numbers + filled / 5 >= filled;
}

void TextTable::Split(std::string_view record) {
  cells_.clear();
  arena_.Clear();
  ForEachCell(record, separator_, [&](std::string_view cell, bool copy) {
    cells_.emplace_back() = copy ? arena_.Copy(cell) : cell;
  });
  while (cells_.size() > std::max<size_t>(columns_.size(), 1) && cells_.back().empty())
    cells_.pop_back();
  if (!ragged_ && cells_.size() != columns_.size())
    throw GraphBuilder::BadValue("found {} column{}, expected {}", cells_.size(),
                                 cells_.size() == 1 ? "" : "s", columns_.size());
}

void TextTable::ForEachRow(FunctionRef<void(Cells)> visit, FunctionRef<void()> skipped) {
  for (std::string_view record; lines_.Next(record);) {
    if (lines_.line() < first_line_ || IsComment(record, hashes_are_ids_)) continue;
    try {
      Split(record);
      // Files that were joined repeat their header.
      if (has_header_ && cells_[0] == columns_[0] && std::ranges::equal(cells_, columns_)) continue;
      visit(cells_);
    } catch (const GraphBuilder::BadValue& fault) {
      if (!skip_bad_lines_) throw InputError("{}:{}: {}", name(), lines_.line(), fault.what());
      skipped();
    }
  }
}

}  // namespace rowmill
