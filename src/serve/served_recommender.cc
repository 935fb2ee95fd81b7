#include "serve/served_recommender.h"

#include <utility>

#include "base/log.h"
#include "base/os/clock.h"
#include "base/text.h"
#include "serve/limits.h"

namespace rowmill::serve {

ServedRecommender::ServedRecommender(const checkpoint::ModelDirectory& directory,
                                     checkpoint::Manifest manifest, ThreadPool& pool,
                                     int index_threads)
    : stored_(directory, std::move(manifest), pool) {
  if (stored_.catalogue().items.size() < kFewestIndexedItems) return;
  builder_ = std::jthread(
      [this, index_threads](const std::stop_token& stop) { BuildIndex(index_threads, stop); });
}

void ServedRecommender::BuildIndex(int threads, const std::stop_token& stop) try {
  const double start = Now();
  const eval::Recommender& recommender = stored_.recommender();
  constexpr size_t kSampledUsers = 512;
  std::vector<eval::Asker> sample(kSampledUsers);
  for (size_t i = 0; i < sample.size(); ++i)
    sample[i].user = i * stored_.catalogue().users.size() / sample.size();
  const ConstMatrix items = recommender.item_vectors();
  index_ = std::make_unique<ItemIndex>(items, threads, stop);
  ThreadPool pool(threads);
  const auto search = [&] { return recommender.Recommend(sample, WithIndex({}), pool); };
  if (!index_->Tune(recommender.Recommend(sample, {}, pool), search)) {
    index_.reset();
    log::Info("the search stays exact, since the items cluster too little for an index to help");
    return;
  }
  has_index_ = true;
  log::Info("indexed {} items in {}; a request searches {:.1f}% of the clusters",
            FormatCount(items.rows), FormatDuration(Now() - start), 100 * index_->searched_share());
} catch (const std::exception& error) {
  if (!stop.stop_requested())
    log::Warning("the search stays exact, since the items could not be indexed: {}", error.what());
}

eval::ListOptions ServedRecommender::WithIndex(eval::ListOptions options) const {
  options.index = [this](const float* query, size_t count) { return index_->Find(query, count); };
  return options;
}

std::vector<eval::TopList> ServedRecommender::Recommend(std::span<const eval::Asker> askers,
                                                        eval::ListOptions options,
                                                        bool is_exact) const {
  if (has_index_ && !is_exact) options = WithIndex(std::move(options));
  return stored_.recommender().Recommend(askers, options, ThreadPool::InPlace());
}

}  // namespace rowmill::serve
