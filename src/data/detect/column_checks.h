// What a person should know about an input before training on it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "data/detect/detect.h"
#include "kernels/matrix.h"
#include "table/table.h"

namespace rowmill::data {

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

inline constexpr std::string_view kLeakWarning =
    "gives the label away, so it may be a leak. Unless it is known before the label is, leave it "
    "out with --ignore";

// The same check for one column of other examples, which are in random order. `numbers` is empty
// unless its `values` are numbers.
bool GivesClassAway(std::span<const table::Key> values, std::span<const float> numbers,
                    std::span<const float> classes);

// Of one table of a batch that is being scored, whose keys have these `rows`: an id that the model
// has not learnt, perhaps only because of how it is spelled.
std::optional<std::string> SpellingWarning(const Column& column, const table::KeyList& values,
                                           ConstMatrix rows);

}  // namespace rowmill::data
