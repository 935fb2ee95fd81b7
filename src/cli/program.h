// The entry point of the command.
#pragma once

#include <string>
#include <vector>

#include "api/front_end.h"

namespace rowmill::cli {

// The rowmill command. It takes over the process's signals, and returns the exit status.
int RunProgram(std::vector<std::string> arguments, const api::FrontEnd& front_end);

}  // namespace rowmill::cli
