#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory.h"
#include "data/record.h"

namespace rowmill {

// Holds the text of cells that had to be rewritten. What it hands out never moves.
class TextArena {
 public:
  // Eight bytes past the copy are readable.
  const char* Copy(std::string_view text);
  void Clear();

 private:
  std::deque<std::string> blocks_;
  size_t current_ = 0;
};

// The cells of some records, clean and in the expected column order. A column that a file lacks is
// empty. Eight bytes from the start of any cell are readable.
class Cells {
 public:
  // Throws a BadRecord for one with the wrong number of cells. The records and `arena` must outlive
  // any use of the cells.
  void Split(std::span<const Record> records, size_t columns, TextArena& arena);

  size_t rows() const { return texts_.size(); }
  std::string_view operator()(size_t row, size_t column) const {
    const uint32_t* start = &starts_[row * (columns_ + 1) + column];
    return {texts_[row] + start[0], start[1] - start[0] - 1};
  }

 private:
  // The general way: makes a clean copy of the record, and sets `starts` to match it.
  const char* Rewrite(const Record& record, uint32_t* starts, TextArena& arena);

  size_t columns_ = 0;
  Buffer<const char*> texts_;
  Buffer<uint32_t> starts_;
  std::string own_cells_;
  std::vector<size_t> own_starts_;
  std::string rewritten_;
};

}  // namespace rowmill
