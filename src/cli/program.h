#pragma once

#include <string>
#include <vector>

namespace rowmill {

// The rowmill command. It takes over the process's signals, and returns the exit status.
int RunProgram(std::vector<std::string> arguments);

}  // namespace rowmill
