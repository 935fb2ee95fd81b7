// Finds the items with the largest dot products, by trying them all.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/dense/gemm.h"

namespace rowmill::eval {

struct ScoredItem {
  uint32_t item = 0;
  float score = 0;

  // The better comes first. Ties go by the items' numbers.
  bool operator<(const ScoredItem& other) const {
    return score > other.score || (score == other.score && item < other.item);
  }
};
using TopList = std::vector<ScoredItem>;  // Best first.

// A score depends on its two vectors alone, to the bit. Thread-safe.
class ExactSearch {
 public:
  ExactSearch(ConstMatrix items, ThreadPool& pool);

  // For each query, the best `top` that are not among its `excluded`, which ascend.
  std::vector<TopList> Find(ConstMatrix queries, std::span<const std::vector<uint32_t>> excluded,
                            size_t top, ThreadPool& pool) const;

 private:
  std::vector<kernels::PackedMatrix> blocks_;
};

}  // namespace rowmill::eval
