// An approximate search among a recommender's items: an inverted file. k-means puts the items in
// clusters, and a query searches only the clusters whose centres score best.
//
// A graph of neighbours (HNSW) is the usual choice, but it loses its way where the items fall into
// communities that have nothing in common, as markets and languages do.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "eval/retrieval/exact_search.h"

namespace rowmill::serve {

// Find is thread-safe.
class ItemIndex {
 public:
  // A query searches as many clusters as it takes for the sample `queries` to find 98% of their
  // `exact` lists. Gives up if it is told to stop, and must not be searched then.
  ItemIndex(ConstMatrix items, ConstMatrix queries, std::span<const eval::TopList> exact,
            ThreadPool& pool, const std::stop_token& stop);

  // About the `count` items with the largest dot products. The scores are the exact search's.
  eval::TopList Find(const float* query, size_t count) const;
  double searched_share() const;

 private:
  struct Cluster {
    std::vector<uint32_t> items;  // They ascend.
    std::optional<eval::ExactSearch> search;
  };

  size_t width_;
  size_t items_;
  std::vector<Cluster> clusters_;
  std::optional<eval::ExactSearch> centres_;
  size_t probes_ = 0;
};

}  // namespace rowmill::serve
