// Settles a new model's schema from a sample of its training input.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/detect/sampler.h"
#include "data/schema/schema.h"
#include "data/source/data_options.h"

namespace rowmill::data {

struct Detection {
  Schema schema;
  // How many records there are, if they fit in one window.
  std::optional<uint64_t> records;
  // The best outputs for a model that sees no column.
  std::vector<double> priors;
  // The well-formed records that were looked at, and those of them that are not copies.
  RecordList sample;
  std::vector<Record> originals;
};

// Tells `sampler` the columns. Bad records are passed over here, and are reported when they are
// trained on. `missing` are the words of --missing. The columns in `ids` are never left out.
Detection Detect(Sampler& sampler, const ColumnOptions& options,
                 const std::vector<std::string>& missing = {},
                 const std::vector<std::string>& ids = {});

// The same for the columns that a `model` does not have. The result ignores all its own, but for
// the labels.
Detection DetectNewColumns(Sampler& sampler, const Schema& model, ColumnOptions options,
                           const std::vector<std::string>& missing);

}  // namespace rowmill::data
