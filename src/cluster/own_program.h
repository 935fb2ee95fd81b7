#pragma once

#include <string>
#include <vector>

namespace rowmill {

// How to start the rowmill command that this process is part of: the absolute path of a program,
// then any arguments that come before the command's own.
const std::vector<std::string>& OwnProgram();
// For a process that is not the binary, such as `python -m rowmill`. Call it before any command.
void SetOwnProgram(std::vector<std::string> words);

}  // namespace rowmill
