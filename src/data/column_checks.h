#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "data/detect.h"

// What a person should know about the leading records before training on them.
namespace rowmill {

struct ColumnSummary {
  double missing = 0;  // The share of records without a value.
  size_t distinct = 0;
  std::vector<std::string> samples;
};

// One for each column that is read from files.
std::vector<ColumnSummary> SummariseColumns(const Detection& detection);

// Of columns that are unique to each row, give the label away, look like misread numbers, or spell
// one word in two ways.
std::vector<std::string> ColumnWarnings(const Detection& detection);

}  // namespace rowmill
