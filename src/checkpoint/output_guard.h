// Keeps a command's output from overwriting what the user cannot get back.
#pragma once

#include <string>
#include <vector>

#include "data/source/input_files.h"

namespace rowmill::checkpoint {

// A file that --out names is replaced, as by any tool. This throws an InputError for the two kinds
// that never are: one of the command's `inputs`, and a part of any model.
void RequireReplaceable(const std::string& path, const std::vector<data::InputFile>& inputs = {});

// For a command that writes plain text. It throws an InputError if the name promises another
// format.
void RequireNameForText(const std::string& path);

}  // namespace rowmill::checkpoint
