#include "serve/item_index.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/os/plugin.h"
#include "kernels/sparse/rows.h"

namespace rowmill::serve {
namespace {

double ShareFound(std::span<const eval::TopList> exact, std::span<const eval::TopList> found) {
  double wanted = 0, missed = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    for (const eval::ScoredItem best : exact[i]) {
      ++wanted;
      if (std::ranges::count(found[i], best.item, &eval::ScoredItem::item) == 0) ++missed;
    }
  }
  return 1 - missed / std::max(wanted, 1.0);
}

}  // namespace

ItemIndex::ItemIndex(ConstMatrix items, int threads, const std::stop_token& stop)
    : items_(items),
      clusters_(static_cast<size_t>(2 * std::sqrt(static_cast<double>(items.rows)))) {
  ROWMILL_CHECK(items.stride == items.cols);
  const auto build = reinterpret_cast<decltype(&RowmillNewInvertedFile)>(
      LoadPlugin("librowmill_faiss.so", "RowmillNewInvertedFile", "an index"));
  file_.reset(build(items, clusters_, threads, stop));
}

bool ItemIndex::Tune(std::span<const eval::TopList> exact,
                     const std::function<std::vector<eval::TopList>()>& search) {
  for (; searched_share() <= 0.25; probes_ += probes_ / 2) {
    if (ShareFound(exact, search()) >= 0.98) return true;
  }
  return false;
}

eval::TopList ItemIndex::Find(const float* query, size_t count) const {
  // A long list reaches further from the query than the tuning's did.
  constexpr size_t kSearchedForEach = 16;
  std::vector<uint32_t> found =
      file_->Find(query, count, probes_ + kSearchedForEach * count * clusters_ / items_.rows);

  // Faiss adds in another order than our kernels do, so what it has found is scored again.
  std::ranges::sort(found);  // Ties go by the items' numbers.
  MatrixBuffer vectors;
  vectors.Resize(found.size(), items_.cols);
  kernels::Pool(items_, {found.data()}, vectors.view());
  ThreadPool& pool = ThreadPool::InPlace();
  const std::vector<std::vector<uint32_t>> none(1);
  eval::TopList list =
      eval::ExactSearch(vectors.view(), pool).Find({query, 1, items_.cols}, none, count, pool)[0];
  for (eval::ScoredItem& each : list) each.item = found[each.item];
  return list;
}

double ItemIndex::searched_share() const {
  return static_cast<double>(probes_) / static_cast<double>(clusters_);
}

}  // namespace rowmill::serve
