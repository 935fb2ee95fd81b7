#include "serve/item_index.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "kernels/unit_vectors.h"
#include "nn/dense_math.h"

namespace rowmill::serve {
namespace {

std::vector<eval::TopList> Best(const eval::ExactSearch& search, ConstMatrix queries, size_t top,
                                ThreadPool& pool) {
  return search.Find(queries, std::vector<std::vector<uint32_t>>(queries.rows), top, pool);
}

MatrixBuffer RowsAt(ConstMatrix all, std::span<const uint32_t> places) {
  MatrixBuffer rows;
  rows.Resize(places.size(), all.cols);
  for (size_t i = 0; i < places.size(); ++i) std::copy_n(all[places[i]], all.cols, rows.view()[i]);
  return rows;
}

MatrixBuffer DrawRows(ConstMatrix all, size_t count, Random& random) {
  std::vector<uint32_t> places(count);
  for (uint32_t& place : places) place = static_cast<uint32_t>(random.Below(all.rows));
  return RowsAt(all, places);
}

// Spherical k-means, on a sample.
MatrixBuffer FindCentres(ConstMatrix items, size_t count, ThreadPool& pool,
                         const std::stop_token& stop) {
  constexpr size_t kSampledForEach = 32;
  constexpr int kRounds = 8;
  Random random(0, Purpose::kGenerate);
  const MatrixBuffer drawn = DrawRows(items, kSampledForEach * count, random);
  const ConstMatrix sample = drawn.view();
  MatrixBuffer found = DrawRows(items, count, random);
  const Matrix centres = found.view();
  for (int round = 0; round < kRounds && !stop.stop_requested(); ++round) {
    const std::vector<eval::TopList> nearest = Best({centres, pool}, sample, 1, pool);
    // The old centre stays in the sum, so that one without members keeps its place.
    for (size_t i = 0; i < sample.rows; ++i)
      nn::AddScaled(1, sample[i], sample.cols, centres[nearest[i].at(0).item]);
    kernels::Normalise(centres);
  }
  return found;
}

// How many of its best clusters a query must search.
size_t ChooseProbes(std::span<const eval::TopList> cluster_orders,
                    std::span<const eval::TopList> exact, std::span<const uint32_t> cluster_of) {
  constexpr size_t kFewest = 8;
  std::vector<size_t> needed;
  for (size_t query = 0; query < exact.size(); ++query) {
    const eval::TopList& order = cluster_orders[query];
    for (const eval::ScoredItem wanted : exact[query]) {
      const auto place = std::ranges::find(order, cluster_of[wanted.item], &eval::ScoredItem::item);
      needed.push_back(static_cast<size_t>(place - order.begin()) + 1);
    }
  }
  std::sort(needed.begin(), needed.end());
  return std::max(kFewest, needed.empty() ? 0 : needed[needed.size() * 98 / 100]);
}

}  // namespace

ItemIndex::ItemIndex(ConstMatrix items, ConstMatrix queries, std::span<const eval::TopList> exact,
                     ThreadPool& pool, const std::stop_token& stop)
    : width_(items.cols),
      items_(items.rows),
      clusters_(static_cast<size_t>(2 * std::sqrt(static_cast<double>(items.rows)))) {
  const eval::ExactSearch& centres =
      centres_.emplace(FindCentres(items, clusters_.size(), pool, stop).view(), pool);
  constexpr size_t kItemsBetweenStops = 1 << 14;
  std::vector<uint32_t> cluster_of;
  for (size_t first = 0; first < items.rows; first += kItemsBetweenStops) {
    if (stop.stop_requested()) return;
    const ConstMatrix part = items.Rows(first, std::min(kItemsBetweenStops, items.rows - first));
    for (const eval::TopList& nearest : Best(centres, part, 1, pool)) {
      clusters_[nearest.at(0).item].items.push_back(static_cast<uint32_t>(cluster_of.size()));
      cluster_of.push_back(nearest[0].item);
    }
  }
  pool.ForEach("pack clusters", clusters_.size(), [&](size_t i) {
    clusters_[i].search.emplace(RowsAt(items, clusters_[i].items).view(), ThreadPool::InPlace());
  });
  probes_ = ChooseProbes(Best(centres, queries, clusters_.size(), pool), exact, cluster_of);
}

eval::TopList ItemIndex::Find(const float* query, size_t count) const {
  // A long list reaches further from the query than the sample's did.
  constexpr size_t kSearchedForEach = 16;
  const size_t probes = probes_ + kSearchedForEach * count * clusters_.size() / items_;
  const ConstMatrix one{query, 1, width_};
  ThreadPool& pool = ThreadPool::InPlace();
  const eval::TopList nearest = Best(centres_.value(), one, probes, pool)[0];
  eval::TopList list;
  for (const eval::ScoredItem centre : nearest) {
    const Cluster& cluster = clusters_[centre.item];
    const std::vector<eval::TopList> best = Best(cluster.search.value(), one, count, pool);
    for (const auto [place, score] : best[0])
      list.push_back({.item = cluster.items[place], .score = score});
  }
  const auto end = list.begin() + static_cast<ptrdiff_t>(std::min(count, list.size()));
  std::partial_sort(list.begin(), end, list.end());
  list.erase(end, list.end());
  return list;
}

double ItemIndex::searched_share() const {
  return std::min(1.0, static_cast<double>(probes_) / static_cast<double>(clusters_.size()));
}

}  // namespace rowmill::serve
