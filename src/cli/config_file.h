// A TOML file of flags, each at most once and at the top level. It may write dense_lr for dense-lr.

#pragma once

#include <string>
#include <string_view>

#include "base/options.h"

namespace rowmill::cli {

// Gives each option that is not set the value that the file has for it. Throws an InputError.
void FillFromConfigFile(const std::string& path, const OptionList& options);

// The flag that a user may have meant: the same words in another spelling, or more or fewer of
// them. Empty if there is none.
std::string Resembling(std::string_view given, const OptionList& options);

}  // namespace rowmill::cli
