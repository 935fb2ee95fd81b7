#include "data/source/table_reader.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "base/text.h"
#include "data/cells/cells.h"
#include "data/cells/times.h"
#include "data/text/header.h"

namespace rowmill::data {
namespace {

constexpr size_t kSampledRows = 1000;

// Its commas would pass for a table's.
void RequireNoJson(const FileStart& start) {
  const size_t first = start.text.find_first_not_of("[ \t\r\n");
  if (first == start.text.npos || start.text[first] != '{') return;
  const size_t second = start.text.find_first_not_of(" \t\r\n", first + 1);
  if (second != start.text.npos && start.text[second] == '"')
    throw InputError("{}: this is JSON, but must be a table: CSV, TSV or Parquet", start.name);
}

}  // namespace

TableReader::TableReader(SourceFile& file, ReadOptions options, TableHints hints,
                         const std::vector<std::string>& header)
    : file_(file),
      options_(std::move(options)),
      is_ragged_(hints.is_ragged),
      missing_ids_(MissingWords::AmongIds(options_.missing)),
      missing_numbers_(MissingWords::AmongNumbers(options_.missing)) {
  hints.holds_nodes = true;
  SniffedTable sniffed;
  layout_ = file.table() != nullptr
                ? file.table()->layout
                : file.text().Sniff([&](const FileStart& start) {
                    RequireNoJson(start);
                    return (sniffed = SniffTable(start, options_, hints)).layout;
                  });
  if (layout_ == nullptr) return;
  columns_ = layout_->columns;
  keeps_typed_.resize(columns().size());
  titles_ = std::move(sniffed.titles);
  notes_ = std::move(sniffed.notes);
  for (Row& row : sniffed.rows) {
    while (row.size() > columns().size() && row.back().empty()) row.pop_back();
    if (is_ragged_ || row.size() == columns().size()) sample_.push_back(std::move(row));
  }
  if (file.table() != nullptr) {
    ForEachRecord([&](const Record& record) {
      AddToSample(record);
      return sample_.size() < kSampledRows;
    });
  }
  if (has_header() || columns().size() != header.size()) return;
  columns_.names = header;
  columns_.from_header = borrows_header_ = true;
  notes_.push_back(fmt::format("{}: there is no header, so the columns are taken to be {}", name(),
                               Printable(Join(header, ", "), 300)));
}

std::unique_ptr<FileReader> TableReader::Open() const {
  if (file_.table() != nullptr) return std::make_unique<ColumnarReader>(file_.table());
  if (layout_ == nullptr) return nullptr;
  auto text = std::make_unique<TextReader>(file_.input(), options_.encoding);
  text->Start(layout_);
  return text;
}

void TableReader::ForEachRecord(FunctionRef<bool(const Record&)> goes_on) const {
  const std::unique_ptr<FileReader> reader = Open();
  for (RecordChunk chunk; reader != nullptr && reader->Next(chunk);) {
    if (!std::ranges::all_of(chunk.records, goes_on)) return;
  }
}

void TableReader::AddToSample(const Record& record) try {
  row_.arena.Clear();
  const Cells cells = Split(record, row_);
  sample_.emplace_back(cells.begin(), cells.end());
} catch (const BadRecord&) {
  // It is reported when the rows are read.
}

void TableReader::SampleWholeFile() {
  constexpr size_t kRowsForRareColumn = 32;
  std::vector<std::pair<size_t, size_t>> rare;  // A column, and how many more rows it wants.
  for (size_t column = 0; column < columns().size(); ++column) {
    if (std::ranges::all_of(sample_, [&](const Row& row) { return IsMissingNumber(row[column]); }))
      rare.emplace_back(column, kRowsForRareColumn);
  }

  // The later rows whose numbers have the smallest hashes.
  std::priority_queue<std::pair<uint64_t, std::string>> drawn;
  uint64_t number = 0;
  ForEachRecord([&](const Record& record) {
    if (++number <= kSampledRows) return true;
    if (drawn.size() < kSampledRows || Mix(number) < drawn.top().first)
      drawn.emplace(Mix(number), record.text);
    if (drawn.size() > kSampledRows) drawn.pop();
    if (rare.empty()) return true;
    const size_t before = sample_.size();
    AddToSample(record);
    bool is_wanted = false;
    for (auto& [column, left] : rare) {
      if (sample_.size() == before || IsMissingNumber(sample_.back()[column])) continue;
      is_wanted = true;
      --left;
    }
    if (!is_wanted) sample_.resize(before);
    std::erase_if(rare, [](const auto& entry) { return entry.second == 0; });
    return true;
  });
  for (TextArena padded; !drawn.empty(); drawn.pop(), padded.Clear())
    AddToSample({.text = padded.Copy(drawn.top().second), .file = layout_.get()});
}

size_t TableReader::Require(std::string_view column, std::string_view flag) const {
  if (const std::optional<size_t> found = Find(column)) return *found;
  throw InputError("{}: {} is '{}', but {}", name(), flag, Printable(column),
                   has_header()
                       ? "the columns are " + Printable(Join(columns(), ", "), 300)
                       : fmt::format("the file has {} columns and no header", columns().size()));
}

std::optional<size_t> TableReader::FindAny(std::initializer_list<std::string_view> names) const {
  for (size_t i = 0; i < columns().size(); ++i) {
    if (std::ranges::count(names, Squeezed(columns()[i])) != 0) return i;
  }
  return std::nullopt;
}

std::string TableReader::DescribeRoles(std::initializer_list<Role> roles) const {
  std::string note = name() + ": ";
  std::vector<bool> is_used(columns().size());
  for (const auto& [words, column] : roles) {
    if (!column) continue;
    note +=
        fmt::format("{}{}{}", words, has_header() ? "" : "column ", Printable(columns()[*column]));
    is_used[*column] = true;
  }
  const auto others = std::count(is_used.begin(), is_used.end(), false);
  if (others == 0) return note;
  return fmt::format("{}; ignoring {} other column{}", note, others, others == 1 ? "" : "s");
}

bool TableReader::HasPlainNumbers(size_t column) const {
  return column >= layout_->numbers.columns.size() || !layout_->numbers.columns[column];
}

double TableReader::TimeIn(size_t column, std::string_view cell) const {
  if (const std::optional<double> seconds = SecondsOf(cell, ParseIn(column, cell))) return *seconds;
  throw BadValue("the time '{}' is neither a number nor a date that starts with its year",
                 Printable(cell));
}

std::optional<double> TableReader::ParseIn(size_t column, std::string_view cell) const {
  if (!HasPlainNumbers(column)) {
    if (const auto plain = PlainNumber(cell, layout_->numbers.mark)) return ParseNumber(*plain);
  }
  return ParseNumber(cell);
}

bool TableReader::HoldsNumbers(size_t column) const {
  size_t filled = 0;
  size_t numbers = 0;
  for (const Row& row : sample_) {
    if (column >= row.size() || IsMissingNumber(row[column])) continue;
    ++filled;
    numbers += ParseIn(column, row[column]) ? 1 : 0;
  }
  // A stray word is then reported with its line.
  return numbers != 0 && numbers + filled / 5 >= filled;
}

TableReader::Cells TableReader::Split(const Record& record, CutRow& row) const {
  std::vector<std::string_view>& cells = row.cells;
  cells.clear();
  if (file_.table() != nullptr) {
    SplitPacked(record, row);
    return cells;
  }
  RequireText(record);
  CellCursor cursor(record.text, layout_->dialect);
  for (std::string_view cell; cursor.Next(cell);)
    cells.emplace_back() = cursor.rewrote() ? row.arena.Copy(cell) : cell;
  while (cells.size() > std::max<size_t>(columns().size(), 1) && cells.back().empty())
    cells.pop_back();
  if (!is_ragged_ && cells.size() != columns().size())
    RefuseCellCount(record, cells.size(), columns().size());
  return cells;
}

void TableReader::SplitPacked(const Record& record, CutRow& row) const {
  if (layout_->is_nested) row.keyed.Parse(record, row.arena);
  for (size_t column = 0; column < columns().size(); ++column) {
    std::string_view& cell = row.cells.emplace_back(PackedCell(record.text.data(), column));
    if (columns_.shapes[column].is_list && !cell.empty()) {
      std::vector<std::string> items;
      for (const Item& item : row.keyed.ItemsOf(column)) items.push_back(TextOfCell(item.text()));
      cell = row.arena.Copy('[' + Join(items, ", ") + ']');
    } else if (IsTyped(cell) && (!keeps_typed_[column] || TypedCell::Of(cell).is_time())) {
      cell = row.arena.Copy(TextOfCell(cell));
    }
  }
}

void TableReader::ForEachRow(FunctionRef<void(Cells)> visit, FunctionRef<void()> skipped) {
  ForEachRecord([&](const Record& record) {
    row_.arena.Clear();
    if (!Attempt(record, [&] { visit(Split(record, row_)); })) skipped();
    return true;
  });
}

std::vector<std::string_view> SplitItems(std::string_view cell, const MissingWords& missing) {
  const bool bracketed = IsBracketed(cell);
  if (bracketed) cell = cell.substr(1, cell.size() - 2);
  const bool numbers = cell.find_first_not_of("0123456789 ") == cell.npos;
  // A comma before a space is more often within a name.
  const char separator = cell.find('|') != cell.npos   ? '|'
                         : cell.find(';') != cell.npos ? ';'
                         : numbers                     ? ' '
                         : bracketed || cell.find(", ") == cell.npos ||
                                 cell.find_first_not_of("0123456789, ") == cell.npos
                             ? ','
                             : '|';
  std::vector<std::string_view> items;
  for (std::string_view item : Split(cell, separator)) {
    item = Trim(item);
    if (item.size() > 1 && item.front() == item.back() && (item[0] == '"' || item[0] == '\''))
      item = item.substr(1, item.size() - 2);
    if (!missing.Has(item)) items.push_back(item);
  }
  return items;
}

bool IsUnnamedIndex(const TableReader& table, size_t column) {
  const std::string& name = table.columns()[column];
  return table.has_header() && column == 0 && (name == "1" || name.starts_with("Unnamed: "));
}

std::vector<std::string_view> ItemsOfVector(std::string_view cell) {
  cell = Trim(cell.substr(1, cell.size() - 2));
  const bool has_commas = cell.find(',') != cell.npos;
  std::vector<std::string_view> items = Split(cell, has_commas ? ',' : ' ');
  for (std::string_view& item : items) item = Trim(item);
  if (!has_commas) std::erase(items, "");
  return items;
}

}  // namespace rowmill::data
