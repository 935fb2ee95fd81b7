// Finds what a sample has missed: the classes of a label, and the values of a column that seemed to
// be always empty or 0.

#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/cells/cells.h"
#include "data/source/record.h"

namespace rowmill::data {

bool IsBlankCell(std::string_view cell);

// Picks the first record of each class, and the first few with a value in each wanted column.
// Sifting parts of the input, and then their results, picks the same records as sifting all of it.
class RareValues {
 public:
  explicit RareValues(const ColumnNames& columns) : columns_(columns) {}

  void SeekClasses(size_t label, std::set<std::string> known);
  void SeekValues(size_t column) { wanted_.push_back({.column = column}); }
  bool seeks_any() const { return label_ || !wanted_.empty(); }

  // The records come in order.
  void Sift(std::vector<Record> records, StoredRecords& out);

 private:
  struct Wanted {
    size_t column = 0;
    size_t left = 256;
  };

  ColumnMap columns_;
  std::optional<size_t> label_;
  std::set<std::string> classes_;
  std::vector<Wanted> wanted_;
};

}  // namespace rowmill::data
