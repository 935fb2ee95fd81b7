// An approximate search among a recommender's items, by hnswlib's graph of neighbours.
#pragma once

#include <memory>
#include <stop_token>

#include "eval/retrieval/exact_search.h"

namespace rowmill::serve {

// Find is thread-safe.
class ItemIndex {
 public:
  // Gives up if it is told to stop, and must not be searched then.
  ItemIndex(ConstMatrix items, int threads, const std::stop_token& stop);
  ~ItemIndex();

  // About the `count` items with the largest dot products.
  eval::TopList Find(const float* query, size_t count) const;

 private:
  struct Graph;

  std::unique_ptr<Graph> graph_;
};

}  // namespace rowmill::serve
