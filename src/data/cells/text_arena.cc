#include "data/cells/text_arena.h"

#include <algorithm>

#include "kernels/scan.h"

namespace rowmill {

char* TextArena::Allocate(size_t bytes) {
  constexpr size_t kBlockBytes = 64 << 10;
  const size_t needed = bytes + kernels::kScanPadding;
  for (; current_ < blocks_.size() && blocks_[current_].size() - used_ < needed; used_ = 0) {
    ++current_;
  }
  if (current_ == blocks_.size()) blocks_.emplace_back().resize(std::max(needed, kBlockBytes));
  used_ += bytes;
  return &blocks_[current_][used_ - bytes];
}

std::string_view TextArena::Copy(std::string_view text) {
  char* copy = Allocate(text.size());
  std::ranges::copy(text, copy);
  return {copy, text.size()};
}

}  // namespace rowmill
