#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "data/data_options.h"
#include "data/record_reader.h"
#include "data/schema.h"

namespace rowmill {

// What the leading records of the training input say about it.
struct Detection {
  Schema schema;
  // How many records there are, if the leading ones were all.
  std::optional<uint64_t> records;
  // The share of positive labels, kept away from 0 and 1.
  double positive_rate = 0.5;
};

// Looks at WindowRecords records without consuming them. Bad ones are passed over here, and are
// reported when they are trained on.
Detection Detect(RecordReader& reader, const ColumnOptions& options);

// How many records `reader` has, if they fit in one window.
std::optional<uint64_t> CountIfSmall(RecordReader& reader);

}  // namespace rowmill
