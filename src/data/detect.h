#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "data/data_options.h"
#include "data/record_reader.h"
#include "data/schema.h"

namespace rowmill {

// What the leading records of the training input say about it.
struct Detection {
  Schema schema;
  // How many records there are, if the leading ones were all.
  std::optional<uint64_t> records;
  // The best outputs for a model that sees no column.
  std::vector<double> priors;
  // The well-formed ones.
  RecordList leading;
};

// Looks at one window of records without consuming them, and tells `reader` the columns. Bad
// records are passed over here, and are reported when they are trained on.
Detection Detect(RecordReader& reader, const ColumnOptions& options);

// How many records `reader` has, if they fit in one window.
std::optional<uint64_t> CountIfSmall(RecordReader& reader, const Schema& schema);

}  // namespace rowmill
