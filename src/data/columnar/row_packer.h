// Turns Arrow's batches into packed rows. A struct gives a column for each of its fields, named
// outer.inner, and all that lies within a list gives a list.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "data/columnar/arrow_types.h"
#include "data/source/record.h"

namespace rowmill::data {

// One column of a packed row, and where in the table's type it comes from.
struct PackedColumn {
  enum Form {
    kCell,
    kList,
    kPairs,   // A map of numbers: its keys, with their values.
    kVector,  // Spark's: the indices, with their values.
  };

  std::string name;
  Form form = kCell;
  // The fields to follow through structs. The first is the name of the table's own column.
  std::string field;
  std::vector<size_t> path;
  // Set instead for a column that is the same in every row.
  std::optional<std::string> constant;
};

// The packed columns of one of a table's columns. A map or a vector is one, unless
// `is_known` says that a model has learnt its parts as columns.
void ListPackedColumns(const ArrowType& field, FunctionRef<bool(const std::string&)> is_known,
                       std::vector<PackedColumn>& out);

class RowPacker {
 public:
  // For batches of type `table`. A column whose field it lacks is null.
  RowPacker(ArrowType table, const std::vector<PackedColumn>& columns);

  // Sets the bytes of `chunk`, and the texts of its records, to `count` rows from `first` on.
  void Pack(const ArrowArray& batch, int64_t first, size_t count, RecordChunk& chunk);

 private:
  struct Source {
    const PackedColumn* column;
    size_t place;  // In the row.
    size_t field;  // In the table.
  };

  // What is not in its word waits here until the rows' sizes are known.
  struct TailEntry {
    uint32_t row;
    uint32_t place;
    size_t begin;
    size_t end;
  };

  // The fast path for plain numbers and texts. For any other type it packs nothing and returns
  // false.
  bool PackPlain(const ArrowValues& values, int64_t first, size_t count, size_t place);
  void PackAny(const Source& source, const ArrowValues& values, int64_t first, size_t count);
  // Takes the cell or list that has been appended to tails_ since `begin`.
  void Place(size_t row, size_t place, size_t begin, bool is_list);
  void Assemble(size_t count, RecordChunk& chunk);

  ArrowType table_;
  const std::vector<PackedColumn>& columns_;
  std::vector<Source> sources_;
  uint64_t* words_ = nullptr;
  Buffer<char> heads_;
  std::string tails_;
  std::vector<TailEntry> entries_;
};

}  // namespace rowmill::data
