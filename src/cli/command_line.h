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
  // Ends the process with this status, when all has been said.
  struct Exit {
    int status = 0;
  };

  CommandLine(std::string command, std::string summary, std::vector<std::string> arguments);

  // Fills in `options`, from --config first and the arguments over that, and validates them. The
  // command takes one positional argument if `operand` names it; that is returned.
  std::string Parse(OptionList options, const std::string& operand = "");

  const std::string& command() const { return command_; }
  // The command and its arguments.
  std::vector<std::string> Words() const;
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
