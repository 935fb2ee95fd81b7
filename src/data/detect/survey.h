// Finds the columns of formats that have no header.
#pragma once

#include <span>
#include <string>

#include "data/schema/column_names.h"
#include "data/source/record.h"

namespace rowmill::data {

// Works out the columns of keyed records from the names and values that they hold. Malformed ones
// are passed over, unless all are. The names in `lists` are never taken for vectors.
ColumnNames SurveyColumns(std::span<const Record> records, std::span<const std::string> lists);

// The size of a cell, if it is so long that it adds much to its record's.
inline size_t LongBytes(std::string_view cell) { return cell.size() > 64 ? cell.size() : 0; }

// Of such a record, on average.
struct RecordSize {
  size_t values = 1;
  size_t long_bytes = 0;
};

RecordSize MeanSize(std::span<const Record> records);

}  // namespace rowmill::data
