// Cuts records into columns of cells.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/memory.h"
#include "data/cells/item_lists.h"
#include "data/cells/text_arena.h"
#include "data/columnar/packed_row.h"
#include "data/formats/keyed_record.h"
#include "data/schema/column_names.h"
#include "data/source/record.h"

namespace rowmill::data {

// Some records of any formats as a batch of columns, in the expected order. A cell is clean text or
// a typed value, and is empty if its record lacks the column. Eight bytes from the start of any
// cell are readable.
class Cells {
 public:
  static constexpr size_t kVisitedRows = 16;

  // With kAsText, typed values are written out. What is decided from such cells is then the same
  // for every format.
  enum Form { kTyped, kAsText };
  explicit Cells(Form form = kTyped) : form_(form) {}

  // Throws a BadRecord for one that is malformed. The records and `arena` must outlive any use of
  // the cells. Calls visit(first, count) after every few rows, while they are still in the cache.
  void Split(
      std::span<const Record> records, const ColumnMap& columns, TextArena& arena,
      FunctionRef<void(size_t first, size_t count)> visit = [](size_t, size_t) {});

  // A column of single values. A loop that holds one need not read the members of Cells again.
  struct ColumnView {
    const char* const* texts;
    const uint32_t* starts;
    size_t stride;
    // For each row that is packed, its file's places. Null if none is.
    const size_t* const* places;
    size_t column;

    std::string_view operator()(size_t row) const {
      if (places != nullptr && places[row] != nullptr) {
        const size_t place = places[row][column];
        return place == SIZE_MAX ? std::string_view(texts[row], texts[row])
                                 : PackedCell(texts[row], place);
      }
      const uint32_t* start = starts + row * stride;
      return {texts[row] + start[0], start[1] - start[0] - 1};
    }
  };

  size_t rows() const { return texts_.size(); }
  ColumnView View(size_t column) const {
    return {.texts = texts_.data(),
            .starts = starts_.data() + column,
            .stride = columns_ + 1,
            .places = places_.empty() ? nullptr : places_.data(),
            .column = column};
  }
  std::string_view operator()(size_t row, size_t column) const { return View(column)(row); }
  const ItemLists& lists(size_t column) const { return lists_[column]; }

 private:
  // Returns the text that `starts` then refer to.
  const char* SplitDelimited(const Record& record, const ColumnMap& columns, uint32_t* starts,
                             TextArena& arena);
  // A packed row is left as it is, unless its cells are wanted as text.
  const char* SplitPacked(const Record& record, size_t row, const ColumnMap& columns,
                          uint32_t* starts, TextArena& arena);
  // These two leave a record's single values in values_. The first takes them from own_values_.
  void Rearrange(const FileLayout& file, const ColumnMap& columns, TextArena& arena);
  void SplitKeyed(const Record& record, const ColumnMap& columns, TextArena& arena);
  // Copies these columns of values_ into one text, and sets their `starts` to match it.
  const char* Pack(std::span<const size_t> columns, uint32_t* starts, TextArena& arena) const;

  Form form_;
  size_t columns_ = 0;
  Buffer<const char*> texts_;
  Buffer<uint32_t> starts_;
  std::vector<const size_t*> places_;
  std::vector<ItemLists> lists_;

  std::vector<std::string_view> values_;
  std::vector<std::string_view> own_values_;
  Buffer<uint32_t> own_starts_;
  KeyedRecord keyed_;
};

[[noreturn]] void RefuseCellCount(const Record& record, size_t found, size_t expected);

// Leaves the cells of the well-formed records in `cells`, and drops the others. Throws if all are
// malformed.
void SplitGoodRecords(std::vector<Record>& records, const ColumnMap& columns, Cells& cells,
                      TextArena& arena);

}  // namespace rowmill::data
