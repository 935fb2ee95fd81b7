// Most cells are short and most repeat. So a column is first reduced to its distinct spellings by
// comparing machine words, and only those are hashed or parsed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/memory.h"
#include "data/cells/byte_words.h"
#include "data/cells/cells.h"
#include "table/keys/deduplicator.h"

namespace rowmill::data {

// A text of up to eight bytes, filled up with zeros, or a short typed cell.
using CellWord = uint64_t;
// Stands for any longer cell.
inline constexpr CellWord kLongCell = ~CellWord{0};

// Eight bytes must be readable.
inline CellWord WordOfCell(std::string_view cell) {
  static constexpr std::array<CellWord, 9> kMasks = {
      0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, ~0ULL >> 8, ~0ULL};
  if (cell.size() > 8) [[unlikely]]
    return kLongCell;
  return LoadWord(cell.data()) & kMasks[cell.size()];
}

// The neighbouring columns [begin, end).
struct ColumnRun {
  size_t begin = 0;
  size_t end = 0;
};

// Some columns of single values as words, column by column.
class WordColumns {
 public:
  void Resize(size_t rows, size_t columns);
  // Takes `count` rows of these columns, from row `first` on.
  void Fill(const Cells& cells, ColumnRun columns, size_t first, size_t count);
  // One of the columns that were filled.
  std::span<const CellWord> operator[](size_t column) const {
    return {words_.data() + column * stride_, rows_};
  }

 private:
  Buffer<CellWord> words_;
  size_t rows_ = 0;
  size_t stride_ = 0;
};

// The distinct spellings in a run of short cells, in order of first appearance.
class Spellings {
 public:
  // Sets numbers[i] to the spelling of cell i, unless there is a long cell: then it returns false.
  bool Find(std::span<const CellWord> words, uint32_t* numbers);

  size_t size() const { return words_.size(); }
  // The words of the spellings, end to end.
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), size() * sizeof(CellWord)};
  }
  // Spelling i within `bytes`, or a copy of them.
  static std::string_view TextIn(const char* bytes, size_t i) {
    const char* text = bytes + i * sizeof(CellWord);
    return {text, SizeOfWord(LoadWord(text))};
  }

 private:
  table::Deduplicator deduplicator_;
  Buffer<CellWord> words_;
};

}  // namespace rowmill::data
