// Answers for a loaded recommender, from an index if its catalogue is large.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "eval/retrieval/stored_recommender.h"
#include "serve/item_index.h"

namespace rowmill::serve {

// Thread-safe. The index is built in the background, and until then the search is exact.
class ServedRecommender {
 public:
  // Loads on the `pool`, and builds any index on so many threads.
  ServedRecommender(const checkpoint::ModelDirectory& directory, checkpoint::Manifest manifest,
                    ThreadPool& pool, int index_threads);

  const eval::StoredRecommender& stored() const { return stored_; }
  std::vector<eval::TopList> Recommend(std::span<const eval::Asker> askers,
                                       eval::ListOptions options, bool is_exact) const;

 private:
  void BuildIndex(int threads, const std::stop_token& stop);
  eval::ListOptions WithIndex(eval::ListOptions options) const;

  const eval::StoredRecommender stored_;
  std::unique_ptr<ItemIndex> index_;
  std::atomic<bool> has_index_ = false;
  std::jthread builder_;
};

}  // namespace rowmill::serve
