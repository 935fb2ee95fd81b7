// One command's arguments, and its standard output.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/front_end.h"
#include "api/meeting_place.h"
#include "base/options.h"

namespace rowmill::cli {

class CommandLine {
 public:
  // Ends the process with this status, and prints no error message.
  struct Exit {
    int status = 0;
  };

  // The options of `given` count where the arguments have no others. It is empty but for the
  // command's name, unless this process is a task of the local launcher.
  CommandLine(api::Invocation given, std::string summary, std::vector<std::string> arguments,
              api::FrontEnd front_end = {});

  // Fills in `options`, from the arguments and then from --config, and validates them. The command
  // takes one positional argument if `operand` names it; that is returned. A flag that takes one
  // value is refused if the arguments, or the file, give it twice. The help lists a flag that has
  // no group under "Options".
  std::string Parse(OptionList options, const std::string& operand = "");

  const std::string& command() const { return invocation_.command; }
  // After Parse, it has all that the command was given.
  const api::Invocation& invocation() const { return invocation_; }
  const api::FrontEnd& front_end() const { return front_end_; }
  const std::vector<std::string>& program() const { return front_end_.program; }
  bool json() const { return json_; }

  // Prints one of the two, as --json says.
  void Print(const Json& json, std::string_view text) const;
  // Prints a job's result, if it is the chief's. A local task leaves that to its launcher, and a
  // task under --on also writes it to the job's result file.
  void Print(const std::optional<api::CommandResult>& result) const;

 private:
  api::Invocation invocation_;
  std::string summary_;
  std::vector<std::string> arguments_;
  api::FrontEnd front_end_;
  bool json_ = false;
};

}  // namespace rowmill::cli
