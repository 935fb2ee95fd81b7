// Owns text that cells refer to.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "base/memory.h"

namespace rowmill {

// Holds text that had to be rewritten. What it hands out never moves, and kernels::kScanPadding
// bytes past it are readable.
class TextArena {
 public:
  // Room for `bytes`, and kScanPadding more that may be scribbled on.
  char* Allocate(size_t bytes);
  std::string_view Copy(std::string_view text);
  void Clear() { current_ = used_ = 0; }

 private:
  std::vector<Buffer<char>> blocks_;
  size_t current_ = 0;
  size_t used_ = 0;
};

}  // namespace rowmill
