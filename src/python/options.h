#pragma once

#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "base/log.h"
#include "base/options.h"
#include "cli/command_line.h"

// Keyword arguments reach the engine as a command line, so there is one list of options and one
// parser for them.
namespace rowmill::python {

using Arguments = std::vector<std::string>;

inline void Parse(CommandLine& line, OptionList options) {
  log::SetLevel(log::Level::kInfo);  // An earlier call may have been quiet.
  for (Option& option : options) option.group = "Options";
  line.Parse(options);
}

// Each option's name and placeholder, which is empty if it takes no value.
inline std::vector<std::tuple<std::string, std::string>> Describe(const OptionList& options) {
  std::vector<std::tuple<std::string, std::string>> flags = {{"quiet", ""}, {"config", "FILE"}};
  for (const Option& option : options) flags.emplace_back(option.name, option.placeholder);
  return flags;
}

}  // namespace rowmill::python
