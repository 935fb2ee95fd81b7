#include "eval/retrieval/recommender.h"

#include <algorithm>
#include <utility>

#include "base/sorting.h"
#include "kernels/unit_vectors.h"
#include "models/retrieval/tower_batch.h"
#include "nn/network.h"

namespace rowmill::eval {
namespace {

// Returns false if the index gives too few items that are not excluded.
bool FindInIndex(const float* query, const std::vector<uint32_t>& excluded,
                 const ListOptions& options, TopList& list) {
  // It is slower than the exact search for long lists. Few of a user's items are near, as a rule.
  constexpr size_t kMostAsked = 2048;
  for (size_t spare = std::min<size_t>(excluded.size(), 32); options.top + spare <= kMostAsked;
       spare = std::min(excluded.size(), 8 * spare)) {
    list = options.index(query, options.top + spare);
    std::erase_if(list, [&](ScoredItem x) { return std::ranges::binary_search(excluded, x.item); });
    if (list.size() >= options.top) {
      list.resize(options.top);
      return true;
    }
    if (spare == excluded.size()) break;
  }
  return false;
}

}  // namespace

Recommender::Recommender(const models::TwoTowers& model, const data::Catalogue& catalogue,
                         const data::Histories& histories, RowSource rows, ThreadPool& pool)
    : catalogue_(catalogue),
      histories_(histories),
      rows_(std::move(rows)),
      user_tower_(model.Describe()),
      has_times_(model.has_times),
      item_vectors_(ItemVectors(model)),
      search_(item_vectors_.view(), pool) {
  const ConstMatrix items = item_vectors_.view();
  for (uint32_t item = 0; item < items.rows; ++item)
    by_popularity_.push_back({.item = item, .score = items[item][items.cols - 1]});
  std::sort(by_popularity_.begin(), by_popularity_.end());
}

MatrixBuffer Recommender::ItemVectors(const models::TwoTowers& model) const {
  const size_t width = model.dim();
  constexpr uint32_t kPiece = 16384;
  const data::Entities& items = catalogue_.items;
  MatrixBuffer vectors;
  vectors.Resize(items.size(), width + 1);
  const Matrix towers = vectors.view().Cols(0, width);
  models::TowerBatch batch;
  std::vector<MatrixBuffer> rows;
  for (size_t first = 0; first < items.size(); first += kPiece) {
    std::vector<models::ItemInput> inputs;
    for (size_t i = first; i < std::min<size_t>(first + kPiece, items.size()); ++i)
      inputs.push_back({.id = items.keys[i], .features = items.features[i]});
    batch.Clear();
    batch.AddLane({}, inputs);
    batch.Finish();
    rows_(batch.tables, rows);
    batch.PoolItems(0, rows, towers.Rows(first, inputs.size()));
  }
  kernels::Normalise(towers);
  const std::vector<float> priors = models::PriorLogits(histories_.CountItems(items.size()));
  const auto temperature = static_cast<float>(model.options.temperature.value());
  for (size_t i = 0; i < priors.size(); ++i) vectors.view()[i][width] = temperature * priors[i];
  return vectors;
}

std::span<const uint32_t> Recommender::HistoryOf(const Asker& asker) const {
  return asker.user ? histories_.items[*asker.user] : std::span<const uint32_t>();
}

// The last few items, or else an even sample of the distinct ones.
std::vector<table::Key> Recommender::TowerHistoryOf(const Asker& asker) const {
  constexpr size_t kMostPooled = 256;
  const size_t most = has_times_ ? models::TwoTowers::kRecentItems : kMostPooled;
  std::span<const uint32_t> own = HistoryOf(asker);
  if (has_times_) own = own.last(std::min(own.size(), most));
  std::vector<uint32_t> items(own.begin(), own.end());
  items.insert(items.end(), asker.history.begin(), asker.history.end());
  if (!has_times_ && !asker.history.empty()) SortDistinct(items);
  std::vector<table::Key> keys(std::min(items.size(), most));
  for (size_t i = 0; i < keys.size(); ++i) {
    const size_t place =
        has_times_ ? items.size() - keys.size() + i : i * items.size() / keys.size();
    keys[i] = catalogue_.items.keys[items[place]];
  }
  return keys;
}

MatrixBuffer Recommender::UserVectors(std::span<const Asker> askers, ThreadPool& pool) const {
  constexpr size_t kLane = 256;
  models::TowerBatch batch;
  batch.Clear();
  for (size_t first = 0; first < askers.size(); first += kLane) {
    std::vector<std::vector<table::Key>> histories;
    std::vector<models::UserInput> inputs;
    for (const Asker& asker : askers.subspan(first, std::min(kLane, askers.size() - first))) {
      models::UserInput& input = inputs.emplace_back();
      input.history = histories.emplace_back(TowerHistoryOf(asker));
      input.features = asker.features;
      if (!asker.user) continue;
      input.id = catalogue_.users.keys[*asker.user];
      if (asker.features.empty()) input.features = catalogue_.users.features[*asker.user];
    }
    batch.AddLane(inputs, {});
  }
  batch.Finish();
  std::vector<MatrixBuffer> rows;
  rows_(batch.tables, rows);

  MatrixBuffer vectors;
  const size_t width = user_tower_.outputs();
  vectors.Resize(askers.size(), width + 1);
  const Matrix towers = vectors.view().Cols(0, width);
  nn::Network network(user_tower_, pool);
  network.SetDenseWeights(rows);
  network.PredictLanes(batch, rows, user_tower_.layers.size() - 1, towers);
  kernels::Normalise(towers);
  for (size_t i = 0; i < askers.size(); ++i) vectors.view()[i][width] = 1;
  return vectors;
}

std::vector<uint32_t> Recommender::ExcludedFor(const Asker& asker,
                                               const ListOptions& options) const {
  if (options.repeats) return {};
  std::vector<uint32_t> items = asker.history;
  std::ranges::copy(HistoryOf(asker), std::back_inserter(items));
  if (!std::ranges::is_sorted(items)) std::ranges::sort(items);
  return items;
}

std::vector<TopList> Recommender::Recommend(std::span<const Asker> askers,
                                            const ListOptions& options, ThreadPool& pool) const {
  MatrixBuffer buffer = UserVectors(askers, pool);
  const Matrix vectors = buffer.view();
  std::vector<TopList> lists(askers.size());
  // Those that need the exact search move to the first rows.
  std::vector<size_t> searched;
  std::vector<std::vector<uint32_t>> excluded;
  for (size_t i = 0; i < askers.size(); ++i) {
    if (std::all_of(vectors[i], vectors[i] + vectors.cols - 1, [](float x) { return x == 0; })) {
      lists[i] = Popular(askers[i], options);
      continue;
    }
    std::vector<uint32_t> own = ExcludedFor(askers[i], options);
    if (options.index && FindInIndex(vectors[i], own, options, lists[i])) continue;
    if (searched.size() != i) std::copy_n(vectors[i], vectors.cols, vectors[searched.size()]);
    searched.push_back(i);
    excluded.push_back(std::move(own));
  }
  std::vector<TopList> found =
      search_.Find(vectors.Rows(0, searched.size()), excluded, options.top, pool);
  for (size_t i = 0; i < found.size(); ++i) lists[searched[i]] = std::move(found[i]);
  return lists;
}

TopList Recommender::Popular(const Asker& asker, const ListOptions& options) const {
  const std::vector<uint32_t> excluded = ExcludedFor(asker, options);
  TopList list;
  for (const ScoredItem candidate : by_popularity_) {
    if (list.size() == options.top) break;
    if (!std::ranges::binary_search(excluded, candidate.item)) list.push_back(candidate);
  }
  return list;
}

}  // namespace rowmill::eval
