#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/options.h"
#include "store/model_directory.h"

namespace rowmill {

struct ExportOptions {
  std::string to;
  std::string out;
  std::vector<std::string> columns;

  OptionList List();
};

// Writes the model's rows under the user's own values, in bounded memory. docs/export.md describes
// the formats. Returns the number of rows.
uint64_t Export(const ModelDirectory& directory, const ExportOptions& options);

}  // namespace rowmill
