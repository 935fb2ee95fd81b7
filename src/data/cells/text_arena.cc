#include "data/cells/text_arena.h"

#include <algorithm>

#include "kernels/scan.h"

namespace rowmill::data {

char* TextArena::Allocate(size_t bytes) {
  const size_t needed = bytes + kernels::kScanPadding;
  if (free_bytes_ < needed) StartBlock(needed);
  Buffer<char>& block = blocks_[blocks_used_ - 1];
  char* const room = &block[block.size() - free_bytes_];
  free_bytes_ -= bytes;
  return room;
}

// Blocks grow until they fill huge pages, since shuffled records are read from all over them.
void TextArena::StartBlock(size_t bytes) {
  const size_t usual =
      std::min(size_t{64} << 10 << std::min<size_t>(blocks_used_, 8), 2 * kHugePage);
  if (blocks_used_ == blocks_.size()) blocks_.emplace_back();
  Buffer<char>& block = blocks_[blocks_used_++];
  if (block.size() < bytes) block = Buffer<char>(std::max(usual, bytes));
  free_bytes_ = block.size();
}

std::string_view TextArena::Copy(std::string_view text) {
  char* copy = Allocate(text.size());
  std::ranges::copy(text, copy);
  return {copy, text.size()};
}

}  // namespace rowmill::data
