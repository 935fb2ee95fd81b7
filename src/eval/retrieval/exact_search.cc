#include "eval/retrieval/exact_search.h"

#include <algorithm>
#include <cmath>

#include "kernels/unit_vectors.h"
#include "nn/dense_math.h"

namespace rowmill::eval {
namespace {

// The scores of so many queries and items stay in the second-level cache.
constexpr size_t kQueriesAtOnce = 16 * kernels::kTileRows;
constexpr size_t kItemsAtOnce = 1024;

// Collects twice as many items as it is to keep, and then drops the worse half.
class BestItems {
 public:
  BestItems(size_t top, std::span<const uint32_t> excluded) : top_(top), excluded_(excluded) {}

  // For the items from `first` on. Calls come in the order of the items.
  void Offer(uint32_t first, std::span<float> scores) {
    for (; !excluded_.empty() && excluded_[0] < first + scores.size();
         excluded_ = excluded_.subspan(1)) {
      scores[excluded_[0] - first] = -HUGE_VALF;
    }
    for (size_t i = 0; (i = kernels::FindAbove(scores, i, threshold_)) < scores.size(); ++i) {
      items_.push_back({.item = first + static_cast<uint32_t>(i), .score = scores[i]});
      if (items_.size() < 2 * top_) continue;
      std::nth_element(items_.begin(), items_.begin() + static_cast<ptrdiff_t>(top_ - 1),
                       items_.end());
      items_.resize(top_);
      threshold_ = items_.back().score;
    }
  }

  TopList Take() {
    std::sort(items_.begin(), items_.end());
    items_.resize(std::min(items_.size(), top_));
    return std::move(items_);
  }

 private:
  size_t top_;
  std::span<const uint32_t> excluded_;
  float threshold_ = -HUGE_VALF;
  TopList items_;
};

}  // namespace

ExactSearch::ExactSearch(ConstMatrix items, ThreadPool& pool)
    : blocks_(DivideUp(items.rows, kItemsAtOnce)) {
  pool.ForEach("pack items", blocks_.size(), [&](size_t i) {
    const size_t first = i * kItemsAtOnce;
    const ConstMatrix block = items.Rows(first, std::min(kItemsAtOnce, items.rows - first));
    blocks_[i].Resize(block.cols, block.rows);
    blocks_[i].PackTransposed(block);
  });
}

std::vector<TopList> ExactSearch::Find(ConstMatrix queries,
                                       std::span<const std::vector<uint32_t>> excluded, size_t top,
                                       ThreadPool& pool) const {
  std::vector<TopList> lists(queries.rows);
  pool.ForEach("search items", DivideUp(queries.rows, kQueriesAtOnce), [&](size_t part) {
    thread_local MatrixBuffer buffer;
    static const std::vector<float> no_bias(kItemsAtOnce);
    const size_t first = part * kQueriesAtOnce;
    const ConstMatrix own = queries.Rows(first, std::min(kQueriesAtOnce, queries.rows - first));
    std::vector<BestItems> best;
    best.reserve(own.rows);
    for (size_t q = 0; q < own.rows; ++q) best.emplace_back(top, excluded[first + q]);
    for (size_t block = 0; block < blocks_.size(); ++block) {
      const Matrix scores = nn::Sized(buffer, own.rows, blocks_[block].cols());
      kernels::Affine(own, blocks_[block], no_bias.data(), /*relu=*/false, scores);
      for (size_t q = 0; q < own.rows; ++q)
        best[q].Offer(static_cast<uint32_t>(block * kItemsAtOnce), {scores[q], scores.cols});
    }
    for (size_t q = 0; q < own.rows; ++q) lists[first + q] = best[q].Take();
  });
  return lists;
}

}  // namespace rowmill::eval
