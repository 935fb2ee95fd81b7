#pragma once

#include <span>
#include <string>

#include "data/column_names.h"
#include "data/record.h"

namespace rowmill {

// Works out the columns of keyed records from the names and values that they hold. Malformed ones
// are passed over, unless all are. The names in `lists` are never taken for vectors.
ColumnNames SurveyColumns(std::span<const Record> records, std::span<const std::string> lists);

// How many values such a record has, on average. At least 1.
size_t MeanValues(std::span<const Record> records);

}  // namespace rowmill
