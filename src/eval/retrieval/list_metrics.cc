#include "eval/retrieval/list_metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numbers>

#include "base/bytes.h"
#include "eval/share_out.h"

namespace rowmill::eval {
namespace {

constexpr size_t kPlacesForLoss = 100;

// How one list did, as far as some place.
struct ListResult {
  ListResult(const data::Entities& items, std::span<const uint32_t> list,
             std::span<const table::Key> wanted, size_t places) {
    const auto gain_at = [](size_t i) {
      return std::numbers::ln2 / Log(static_cast<double>(i + 2));
    };
    double ideal = 0;
    for (size_t i = 0; i < std::min(places, wanted.size()); ++i) ideal += gain_at(i);
    for (size_t i = 0; i < std::min(places, list.size()); ++i) {
      if (!std::ranges::binary_search(wanted, items.keys[list[i]])) continue;
      recall += 1 / static_cast<double>(wanted.size());
      ndcg += gain_at(i) / ideal;
    }
  }

  double recall = 0;
  double ndcg = 0;
};

// The sums over all users of one way to make lists.
class ListSums {
 public:
  ListSums(const data::Entities& items, size_t top)
      : items_(items), top_(top), is_listed_(items.size()) {}

  void Add(std::span<const uint32_t> list, std::span<const table::Key> wanted) {
    const ListResult result(items_, list, wanted, top_);
    ++users_;
    recall_ += result.recall;
    ndcg_ += result.ndcg;
    hits_ += result.recall > 0 ? 1 : 0;
    for (const uint32_t item : list.first(std::min(top_, list.size()))) is_listed_[item] = true;
  }

  std::array<Metrics::Figure, 4> Figures() const {
    const auto listed = static_cast<double>(std::count(is_listed_.begin(), is_listed_.end(), true));
    const auto named = [&](const char* name) { return fmt::format("{}@{}", name, top_); };
    return {{{.key = "recall", .name = named("recall"), .value = recall_ / users_},
             {.key = "ndcg", .name = named("NDCG"), .value = ndcg_ / users_},
             {.key = "hit_rate", .name = named("HR"), .value = hits_ / users_},
             {.key = "coverage", .name = "coverage", .value = listed / items_.size()}}};
  }

 private:
  const data::Entities& items_;
  size_t top_;
  std::vector<bool> is_listed_;
  double users_ = 0;
  double recall_ = 0;
  double ndcg_ = 0;
  double hits_ = 0;
};

void AppendItems(const TopList& list, std::string& bytes) {
  std::vector<uint32_t> items(list.size());
  std::ranges::transform(list, items.begin(), &ScoredItem::item);
  AppendArray(items, bytes);
}

}  // namespace

Metrics ScoreLists(const Recommender& recommender, const data::LaterItems& later, size_t top,
                   Collective& workers, ThreadPool& pool) {
  constexpr size_t kUsersAtOnce = 2048;
  const data::Catalogue& catalogue = recommender.catalogue();
  const auto compute = [&](uint64_t first, size_t count) {
    std::vector<Asker> askers(count);
    for (size_t i = 0; i < count; ++i)
      askers[i].user = catalogue.users.Find(later.users[first + i]);
    const std::vector<TopList> lists =
        recommender.Recommend(askers, {.top = std::max(top, kPlacesForLoss)}, pool);
    std::string bytes;
    for (size_t i = 0; i < count; ++i) {
      AppendItems(lists[i], bytes);
      AppendItems(recommender.Popular(askers[i], {.top = top}), bytes);
    }
    return bytes;
  };

  Metrics metrics{.examples = later.items.values.size()};
  ListSums own(catalogue.items, top);
  ListSums popular(catalogue.items, top);
  ShareOut(workers, later.users.size(), kUsersAtOnce, compute, [&](std::string_view bytes) {
    std::vector<uint32_t> list;
    for (ByteReader in(bytes); !in.done();) {
      const std::span<const table::Key> wanted = later.items[metrics.losses.size()];
      in.Array(list);
      own.Add(list, wanted);
      const double loss = 1 - ListResult(catalogue.items, list, wanted, kPlacesForLoss).ndcg;
      metrics.loss += loss / static_cast<double>(later.users.size());
      metrics.losses.push_back(static_cast<float>(loss));
      in.Array(list);
      popular.Add(list, wanted);
    }
  });
  std::ranges::copy(own.Figures(), std::back_inserter(metrics.own_figures));
  for (const auto& [key, name, value] : popular.Figures()) {
    metrics.own_figures.push_back({.key = "popularity/" + key,
                                   .name = key == "recall" ? name + " by popularity" : "",
                                   .value = value});
  }
  return metrics;
}

}  // namespace rowmill::eval
