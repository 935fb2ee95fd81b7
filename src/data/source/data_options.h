// The settings for reading input.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/options.h"

namespace rowmill::data {

// How files are read. These apply to every command that reads any.
struct ReadOptions {
  std::string format;
  std::string header;
  std::string decimal;
  bool skip_bad_lines = false;
  std::string encoding;
  std::string separator;
  std::string quote;
  std::vector<std::string> missing;
  std::string scratch;
  bool stream = false;

  OptionList List();
};

// What the columns mean. These are settled when a model is first trained.
struct ColumnOptions {
  std::string label;  // One column, or several between commas.
  std::vector<std::string> label_weights;
  std::vector<std::string> implies;
  std::string task;
  std::string positive;
  std::optional<double> negative_rate;
  std::string weight;
  std::string group;
  std::string time;
  std::vector<std::string> numeric;
  std::vector<std::string> categorical;
  std::vector<std::string> list;
  std::vector<std::string> ignore;
  std::vector<std::string> pool;
  std::vector<std::string> share;
  std::vector<std::string> cross;
  std::vector<std::string> history;
  bool no_names = false;

  OptionList List();
};

}  // namespace rowmill::data
