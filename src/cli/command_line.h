#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/options.h"

namespace rowmill {

// One command's arguments, and its standard output.
class CommandLine {
 public:
  // Thrown once --help has been printed.
  struct HelpShown {};

  CommandLine(std::string command, std::string summary, std::vector<std::string> arguments);

  // Fills in `options`, from --config first and the arguments over that, and validates them. The
  // command takes one positional argument if `operand` names it; that is returned.
  std::string Parse(OptionList options, const std::string& operand = "");

  bool json() const { return json_; }
  // Prints one of the two, as --json says.
  void Print(const Json& json, std::string_view text) const;

 private:
  std::string command_;
  std::string summary_;
  std::vector<std::string> arguments_;
  bool json_ = false;
};

}  // namespace rowmill
