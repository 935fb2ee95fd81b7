// The version of this program, and how it was built.
#pragma once

#include <string>
#include <string_view>

namespace rowmill {

std::string_view Version();
// CMake's build type, followed by the sanitizer if there is one.
std::string BuildType();
// False for a build without optimisation or with a sanitizer.
bool IsOptimisedBuild();

}  // namespace rowmill
