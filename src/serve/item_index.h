// An approximate search among a recommender's items: Faiss's inverted file, with the number of
// clusters to search chosen for the catalogue.
//
// A graph of neighbours (HNSW) is the usual choice, but it loses its way where the items fall into
// communities that have nothing in common, as markets and languages do.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "eval/retrieval/exact_search.h"
#include "serve/inverted_file.h"

namespace rowmill::serve {

// The const methods are thread-safe.
class ItemIndex {
 public:
  // The `items` have no gaps between rows, and outlive the index. Throws if it is told to stop.
  ItemIndex(ConstMatrix items, int threads, const std::stop_token& stop);

  // Has queries search more clusters until the lists that `search` makes with this index hold 98%
  // of the `exact` ones. False if the items cluster so little that exact search would be as quick.
  bool Tune(std::span<const eval::TopList> exact,
            const std::function<std::vector<eval::TopList>()>& search);

  // About the `count` items with the largest dot products. The scores are the exact search's.
  eval::TopList Find(const float* query, size_t count) const;
  double searched_share() const;

 private:
  ConstMatrix items_;
  size_t clusters_;
  std::unique_ptr<InvertedFile> file_;
  size_t probes_ = 8;
};

}  // namespace rowmill::serve
