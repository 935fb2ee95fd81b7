#pragma once

#include <string>
#include <vector>

#include "base/options.h"

namespace rowmill {

// How files are read. These apply to every command that reads any.
struct ReadOptions {
  std::string header;
  bool skip_bad_lines = false;

  OptionList List();
};

// What the columns mean. These are settled when a model is first trained.
struct ColumnOptions {
  std::string label;
  std::string positive;
  std::vector<std::string> numeric;
  std::vector<std::string> categorical;
  std::vector<std::string> ignore;
  bool no_names = false;

  OptionList List();
};

}  // namespace rowmill
