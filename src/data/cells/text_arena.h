// Owns text that cells refer to.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "base/memory.h"

namespace rowmill::data {

// Holds copies of text. What it hands out never moves, and kernels::kScanPadding bytes past it are
// readable.
class TextArena {
 public:
  // Room for `bytes`, and kScanPadding more that may be scribbled on.
  char* Allocate(size_t bytes);
  std::string_view Copy(std::string_view text);
  // Keeps the memory for the next texts.
  void Clear() { blocks_used_ = free_bytes_ = 0; }

 private:
  void StartBlock(size_t bytes);

  std::vector<Buffer<char>> blocks_;
  size_t blocks_used_ = 0;
  size_t free_bytes_ = 0;  // At the end of the last block in use.
};

}  // namespace rowmill::data
