#include "data/cells.h"

#include <algorithm>

#include "base/text.h"
#include "data/delimited.h"
#include "data/file_layout.h"
#include "kernels/scan.h"

namespace rowmill {

const char* TextArena::Copy(std::string_view text) {
  constexpr size_t kBlockBytes = 64 << 10;
  constexpr size_t kPadding = 8;
  const size_t needed = text.size() + kPadding;
  while (current_ < blocks_.size() &&
         blocks_[current_].capacity() - blocks_[current_].size() < needed) {
    ++current_;
  }
  if (current_ == blocks_.size()) blocks_.emplace_back().reserve(std::max(needed, kBlockBytes));
  std::string& block = blocks_[current_];
  block += text;
  return block.data() + block.size() - text.size();
}

void TextArena::Clear() {
  for (std::string& block : blocks_) block.clear();
  current_ = 0;
}

void Cells::Split(std::span<const Record> records, size_t columns, TextArena& arena) {
  constexpr size_t kAhead = 6;
  constexpr size_t kPrefetchedBytes = 512;
  columns_ = columns;
  texts_.resize(records.size());
  starts_.resize(records.size() * (columns + 1) + kernels::kScanPadding + 8);
  for (size_t row = 0; row < records.size(); ++row) {
    if (row + kAhead < records.size()) {
      // Shuffled records lie anywhere in their window.
      const std::string_view text = records[row + kAhead].text;
      Prefetch(text.data(), std::min(text.size(), kPrefetchedBytes));
    }
    const Record& record = records[row];
    uint32_t* starts = &starts_[row * (columns + 1)];
    kernels::CellScan scan;
    if (record.file->in_expected_order) {
      scan = kernels::FindCells(record.text, record.file->dialect.separator, columns, starts);
    }
    texts_[row] =
        scan.plain && scan.cells == columns ? record.text.data() : Rewrite(record, starts, arena);
  }
}

const char* Cells::Rewrite(const Record& record, uint32_t* starts, TextArena& arena) {
  if (record.text.find('\0') != std::string_view::npos) {
    throw BadRecord(record, "the line holds a zero byte, so the file is damaged or is not text");
  }
  const bool ascii = std::ranges::all_of(record.text, [](char c) { return (c & 0x80) == 0; });
  const size_t expected = record.file->columns.names.size();
  own_cells_.clear();
  own_starts_.assign(1, 0);
  size_t found = 0;
  CellCursor cursor(record.text, record.file->dialect.separator);
  for (std::string_view cell; cursor.Next(cell);) {
    if (++found > expected) continue;
    ascii ? own_cells_ += cell : own_cells_ += ToUtf8(cell);
    own_starts_.push_back(own_cells_.size());
  }
  if (found != expected) {
    throw BadRecord(record, fmt::format("found {} column{}, expected {}", found,
                                        found == 1 ? "" : "s", expected));
  }

  rewritten_.clear();
  for (const size_t place : record.file->places) {
    *starts++ = static_cast<uint32_t>(rewritten_.size());
    if (place != FileLayout::kAbsent) {
      rewritten_.append(own_cells_, own_starts_[place],
                        own_starts_[place + 1] - own_starts_[place]);
    }
    rewritten_ += '\t';
  }
  *starts = static_cast<uint32_t>(rewritten_.size());
  return arena.Copy(rewritten_);
}

}  // namespace rowmill
