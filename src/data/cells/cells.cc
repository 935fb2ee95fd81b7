#include "data/cells/cells.h"

#include <algorithm>
#include <cstring>

#include "base/math.h"
#include "data/cells/typed_cell.h"
#include "data/formats/row_builder.h"
#include "data/source/file_layout.h"
#include "data/text/delimited.h"
#include "kernels/scan.h"

namespace rowmill::data {
namespace {

// Reads any delimited record, which must have as many cells as `cells`.
void WalkCells(const Record& record, std::span<std::string_view> cells, TextArena& arena) {
  const FileLayout& file = *record.file;
  size_t found = 0;
  std::string_view cell;
  RequireText(record);
  for (CellCursor cursor(record.text, file.dialect); cursor.Next(cell); ++found) {
    if (found < cells.size()) cells[found] = cursor.rewrote() ? arena.Copy(cell) : cell;
  }
  if (file.ends_with_separator && found == cells.size() + 1 && cell.empty()) --found;
  if (found != cells.size()) RefuseCellCount(record, found, cells.size());
}

}  // namespace

void RefuseCellCount(const Record& record, size_t found, size_t expected) {
  const bool has_escape = record.text.find("\\\"") != std::string_view::npos;
  throw BadRecord(
      record,
      fmt::format("found {} column{}, expected {}{}", found, found == 1 ? "" : "s", expected,
                  has_escape ? ". If \\\" is a quote, give --quote backslash" : ""));
}

void Cells::Split(std::span<const Record> records, const ColumnMap& columns, TextArena& arena,
                  FunctionRef<void(size_t first, size_t count)> visit) {
  constexpr size_t kAhead = 16;
  constexpr size_t kPrefetchedBytes = 512;
  columns_ = columns.size();
  texts_.resize(records.size());
  starts_.resize(records.size() * (columns_ + 1) + kernels::kScanPadding + 8);
  places_.clear();
  values_.resize(columns_);
  lists_.resize(std::max(lists_.size(), columns_));
  for (const size_t column : columns.lists()) {
    lists_[column].items.clear();
    lists_[column].has_values = false;
    lists_[column].offsets.resize(records.size() + 1);
    lists_[column].offsets[0] = 0;
  }

  for (size_t row = 0; row < records.size(); ++row) {
    if (row + kAhead < records.size()) {
      // Shuffled records lie anywhere in their window. A scan reads whole blocks, past the end.
      const std::string_view text = records[row + kAhead].text;
      Prefetch(text.data(),
               std::min(RoundUp(text.size(), kernels::kScanPadding), kPrefetchedBytes));
    }
    const Record& record = records[row];
    uint32_t* starts = &starts_[row * (columns_ + 1)];
    if (record.file->is_table()) {
      texts_[row] = record.file->format == Format::kDelimited
                        ? SplitDelimited(record, columns, starts, arena)
                        : SplitPacked(record, row, columns, starts, arena);
      for (const size_t column : columns.lists())
        lists_[column].AddText(record, (*this)(row, column), columns.shape(column).separator);
    } else {
      SplitKeyed(record, columns, arena);
      texts_[row] = Pack(columns.singles(), starts, arena);
    }
    for (const size_t column : columns.lists())
      lists_[column].offsets[row + 1] = static_cast<uint32_t>(lists_[column].items.size());
    const size_t pending = row % kVisitedRows + 1;
    if (pending == kVisitedRows || row + 1 == records.size()) visit(row + 1 - pending, pending);
  }
}

inline const char* Cells::SplitDelimited(const Record& record, const ColumnMap& columns,
                                         uint32_t* starts, TextArena& arena) {
  const FileLayout& file = *record.file;
  const char separator = file.dialect.separator[0];
  const bool may_unwrap =
      file.dialect.quoting <= Dialect::kDouble && file.dialect.has_short_separator();
  if (file.is_plain) {
    const kernels::CellScan scan = kernels::FindCells(record.text, separator, columns_, starts);
    if (scan.cells == columns_ && scan.plain) return record.text.data();
    if (scan.cells != columns_ || !may_unwrap ||
        !UnwrapCells(record.text, separator, starts, values_))
      WalkCells(record, values_, arena);
  } else {
    const size_t count = file.columns.names.size();
    own_values_.resize(count);
    own_starts_.resize(count + 1 + kernels::kScanPadding);
    if (!may_unwrap ||
        kernels::FindCells(record.text, separator, count, own_starts_.data()).cells != count ||
        !UnwrapCells(record.text, separator, own_starts_.data(), own_values_)) {
      WalkCells(record, own_values_, arena);
    }
    Rearrange(file, columns, arena);
  }
  return Pack(columns.all(), starts, arena);
}

const char* Cells::SplitPacked(const Record& record, size_t row, const ColumnMap& columns,
                               uint32_t* starts, TextArena& arena) {
  const std::vector<size_t>& places = record.file->places;
  if (form_ == kTyped) {
    places_.resize(texts_.size());
    places_[row] = places.data();
    return record.text.data();
  }
  for (size_t column = 0; column < columns_; ++column) {
    std::string_view& value = values_[column];
    value = places[column] == FileLayout::kAbsent ? RowBuilder::kUnset
                                                  : PackedCell(record.text.data(), places[column]);
    if (IsTyped(value)) value = arena.Copy(TextOfCell(value));
  }
  return Pack(columns.all(), starts, arena);
}

void Cells::Rearrange(const FileLayout& file, const ColumnMap& columns, TextArena& arena) {
  for (size_t column = 0; column < columns_; ++column) {
    const size_t place = file.places[column];
    std::string_view& value = values_[column];
    value = place == FileLayout::kAbsent ? RowBuilder::kUnset : own_values_[place];
    if (value.empty() || file.numbers.columns.empty() || !file.numbers.columns[place] ||
        columns.shape(column).is_list) {
      continue;
    }
    if (const auto plain = PlainNumber(value, file.numbers.mark)) value = arena.Copy(*plain);
  }
}

void Cells::SplitKeyed(const Record& record, const ColumnMap& columns, TextArena& arena) {
  RowBuilder row(record, columns, values_, lists_);
  if (IsSparseText(record.file->format)) return ParseSparseText(record, arena, row);
  keyed_.Parse(record, arena);
  if (form_ == kAsText) keyed_.WriteOutTypedCells(arena);
  const bool may_hold_maps = record.file->format == Format::kJsonLines && !columns.lists().empty();
  for (size_t i = 0; i < keyed_.size(); ++i) {
    const std::string_view name = keyed_[i].name;
    // Where a model has a list of ids with values, JSON may give it as {"likes": {"jazz": 0.5}}.
    const size_t dot = may_hold_maps ? name.find('.') : name.npos;
    const ColumnMap::Slot* outer = dot == name.npos ? nullptr : columns.Find(name.substr(0, dot));
    if (outer != nullptr && outer->shape.is_list && columns.Find(name) == nullptr) {
      row.Open(name.substr(0, dot), true);
      for (const Item& item : keyed_.ItemsOf(i))
        row.Add(Item::Joined(name.substr(dot + 1), item.text(), arena));
      continue;
    }
    row.Open(name, keyed_[i].is_array);
    for (const Item& item : keyed_.ItemsOf(i)) row.Add(item);
  }
}

const char* Cells::Pack(std::span<const size_t> columns, uint32_t* starts, TextArena& arena) const {
  constexpr size_t kShort = 16;
  const std::string_view* const values = values_.data();
  size_t size = columns.size();
  for (const size_t column : columns) size += values[column].size();
  char* const text = arena.Allocate(size);
  uint32_t at = 0;
  for (const size_t column : columns) {
    // Both sides are padded, and a copy of fixed size is one instruction.
    const std::string_view value = values[column];
    std::memmove(text + at, value.data(), kShort);
    if (value.size() > kShort) [[unlikely]]
      std::copy_n(value.data(), value.size(), text + at);
    starts[column] = at;
    at += static_cast<uint32_t>(value.size()) + 1;
    starts[column + 1] = at;
  }
  return text;
}

void SplitGoodRecords(std::vector<Record>& records, const ColumnMap& columns, Cells& cells,
                      TextArena& arena) {
  try {
    return cells.Split(records, columns, arena);
  } catch (const BadRecord&) {
    const auto is_bad = [&](const Record& record) {
      try {
        arena.Clear();
        cells.Split({&record, 1}, columns, arena);
        return false;
      } catch (const BadRecord&) {
        return true;
      }
    };
    if (std::ranges::all_of(records, is_bad)) throw;
    std::erase_if(records, is_bad);
  }
  cells.Split(records, columns, arena);
}

}  // namespace rowmill::data
