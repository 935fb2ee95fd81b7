// Loads rowmill's plugins: libraries that only some runs need, so that no other pays for their
// start.
#pragma once

#include <string>

namespace rowmill {

// The address of the symbol `entry` in the library `file`, which stays loaded. If it cannot be
// loaded, throws an InputError that starts with `needed_for`.
void* LoadPlugin(const char* file, const char* entry, const std::string& needed_for);

}  // namespace rowmill
