#include "data/cells/spellings.h"

#include <algorithm>
#include <utility>

#include "base/math.h"

namespace rowmill::data {

void WordColumns::Resize(size_t rows, size_t columns) {
  constexpr size_t kLine = kCacheLine / sizeof(CellWord);
  rows_ = rows;
  // An odd number of cache lines, so that the columns do not compete for one set.
  stride_ = rows < kLine ? rows : (DivideUp(rows, kLine) | 1) * kLine;
  words_.resize(std::max(words_.size(), columns * stride_));
}

// It goes along each row, because there a cell starts where the one before it ends.
void WordColumns::Fill(const Cells& cells, ColumnRun columns, size_t first, size_t count) {
  const Cells::ColumnView view = cells.View(columns.begin);
  const size_t stride = stride_;
  const size_t width = columns.end - columns.begin;
  CellWord* const words = words_.data() + columns.begin * stride;
  for (size_t row = first; row < first + count; ++row) {
    const char* const text = view.texts[row];
    CellWord* word = words + row;
    if (view.places != nullptr && view.places[row] != nullptr) {
      for (const size_t place : std::span(view.places[row] + columns.begin, width)) {
        const CellWord packed = place == SIZE_MAX ? 0 : LoadWord(text + place * sizeof(CellWord));
        *std::exchange(word, word + stride) = LeadsToTail(packed) ? kLongCell : packed;
      }
      continue;
    }
    const uint32_t* const starts = view.starts + row * view.stride;
    size_t start = starts[0];
#pragma GCC unroll 4
    for (size_t i = 1; i <= width; ++i, word += stride) {
      const size_t next = starts[i];
      *word = WordOfCell({text + start, next - start - 1});
      start = next;
    }
  }
}

bool Spellings::Find(std::span<const CellWord> words, uint32_t* numbers) {
  // The first few cells usually show whether there are long ones. The distinct words always do.
  constexpr size_t kGlance = 16;
  const auto has_long = [](std::span<const CellWord> some) {
    return std::ranges::find(some, kLongCell) != some.end();
  };
  if (has_long(words.first(std::min(words.size(), kGlance)))) return false;
  deduplicator_.Run(words, numbers, words_);
  return !has_long(words_);
}

}  // namespace rowmill::data
