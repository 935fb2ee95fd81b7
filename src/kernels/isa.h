// Every kernel is compiled for several instruction sets, and one is chosen when the program runs.
#pragma once

#include <string>
#include <vector>

namespace rowmill {

// Those that this CPU has, best first: avx512, avx2, sse4, neon, scalar.
std::vector<std::string> SupportedIsas();
std::string CurrentIsa();

// Makes all kernels in the process use `name`, or the best set if it is empty. Call it while none
// is running. Throws an InputError if the CPU lacks the set.
void PinIsa(const std::string& name);

}  // namespace rowmill
