// Maps node ids to row numbers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/memory.h"
#include "table/keys/key_index.h"

namespace rowmill::graph {

// Finds the rows of nodes. Most graphs number their nodes from 0 or 1, and an array is then smaller
// than a hash index, and so misses the cache less.
class NodeIndex {
 public:
  NodeIndex() = default;
  // Row i has keys[i].
  NodeIndex(std::span<const table::Key> keys, table::Key largest) {
    constexpr size_t kHashedBytes = 17;
    if (largest >= keys.size() * kHashedBytes / sizeof(uint32_t)) {
      hashed_.Append(keys);
      return;
    }
    // The last entry answers for every key beyond.
    direct_.assign(largest + 2, kernels::kNoRow);
    for (uint32_t row = 0; row < keys.size(); ++row) direct_[keys[row]] = row;
  }

  // For an index that began empty. The keys are new and distinct.
  void Append(std::span<const table::Key> keys, ThreadPool& pool) { hashed_.Append(keys, pool); }

  // Sets rows[i] to the row of keys[i], or to kNoRow.
  void Find(std::span<const table::Key> keys, uint32_t* rows) const {
    if (direct_.empty()) return hashed_.Find(keys, rows);
    constexpr size_t kAhead = 64;
    const auto entry = [&](size_t i) {
      return &direct_[std::min<table::Key>(keys[i], direct_.size() - 1)];
    };
    for (size_t i = 0; i < std::min(kAhead, keys.size()); ++i) Prefetch(entry(i));
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i + kAhead < keys.size()) Prefetch(entry(i + kAhead));
      rows[i] = *entry(i);
    }
  }

  size_t bytes() const {
    return direct_.empty() ? hashed_.bytes() : direct_.size() * sizeof(uint32_t);
  }

 private:
  table::KeyIndex hashed_;
  Buffer<uint32_t> direct_;
};

}  // namespace rowmill::graph
