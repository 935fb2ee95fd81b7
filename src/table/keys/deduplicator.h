// Removes repeated keys.
#pragma once

#include <cstdint>
#include <span>

#include "base/memory.h"
#include "table/keys/key_list.h"

namespace rowmill::table {

// Finds the distinct keys of a batch, in order of first appearance. Keeps its scratch space
// between calls.
class Deduplicator {
 public:
  // Afterwards keys[i] == distinct[positions[i]].
  void Run(std::span<const Key> keys, uint32_t* positions, Buffer<Key>& distinct);
  // The same, and each distinct key gets the name of its first occurrence. `names` may be empty.
  void Run(std::span<const Key> keys, std::span<const std::string_view> names, uint32_t* positions,
           KeyList& distinct);

  // For each distinct key of the last run, the place in `keys` where it first occurs.
  const uint32_t* occurrences() const { return occurrences_.data(); }

 private:
  Buffer<uint32_t> slots_;
  Buffer<uint32_t> scratch_;
  Buffer<uint32_t> occurrences_;
};

}  // namespace rowmill::table
