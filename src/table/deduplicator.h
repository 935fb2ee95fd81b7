#pragma once

#include <cstdint>
#include <span>

#include "base/memory.h"
#include "table/key.h"

namespace rowmill {

// Finds the distinct keys of a batch, in order of first appearance. Keeps its scratch space
// between calls.
class Deduplicator {
 public:
  // Afterwards keys[i] == distinct[positions[i]].
  void Run(std::span<const Key> keys, uint32_t* positions, Buffer<Key>& distinct);

  // For each distinct key of the last run, a place in `keys` where it occurs.
  const uint32_t* occurrences() const { return occurrences_.data(); }

 private:
  // A slot holds base_ plus a position. Raising base_ empties them all.
  Buffer<uint32_t> slots_;
  uint32_t base_ = 1;
  Buffer<uint32_t> occurrences_;
};

}  // namespace rowmill
