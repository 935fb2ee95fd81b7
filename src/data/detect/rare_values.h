// Finds what a sample has missed: the classes of a label, and the values of a column that seemed to
// be always empty or 0.

#pragma once

#include <set>
#include <string>
#include <vector>

#include <optional>
#include "data/cells/cells.h"
#include "data/source/record.h"

namespace rowmill {

bool IsBlankCell(std::string_view cell);

// It takes the first records with each class, and the first few with each column. So it takes the
// same from a whole input as from what it has taken from the parts.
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

}  // namespace rowmill
