#pragma once

#include <map>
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

  using Values = std::map<std::string, std::string>;  // By flag, without its dashes.

  CommandLine(std::string command, std::string summary, std::vector<std::string> arguments);

  // Fills in `options`, from --config first and the arguments over that, and validates them. The
  // command takes one positional argument if `operand` names it; that is returned. A flag
  // that takes one value is refused if the arguments, or the file, give it twice.
  std::string Parse(OptionList options, const std::string& operand = "");

  const std::string& command() const { return command_; }
  // The command and its arguments, with these values in place of any that those flags were given.
  std::vector<std::string> WordsWith(const Values& values) const;
  // After Parse, the value of a flag that takes one text. Empty if it has none.
  std::string TextOf(const std::string& flag) const;
  bool json() const { return json_; }
  // Prints one of the two, as --json says.
  void Print(const Json& json, std::string_view text) const;

 private:
  std::string command_;
  std::string summary_;
  std::vector<std::string> arguments_;
  Values texts_;
  bool json_ = false;
};

}  // namespace rowmill
