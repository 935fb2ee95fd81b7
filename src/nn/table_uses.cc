#include "nn/table_uses.h"

#include <algorithm>
#include <atomic>

#include "kernels/elementwise.h"

namespace rowmill::nn {
namespace {

// Returns whether the sums are finite. The rows lie far apart, so they are fetched ahead.
bool AddRowsInPairs(const auto& additions, Matrix gradients) {
  constexpr size_t kAhead = 3;
  const auto fetch = [&](size_t i) {
    if (i >= additions.size()) return;
    Prefetch(gradients[additions[i].from], gradients.cols * sizeof(float));
    Prefetch(gradients[additions[i].to], gradients.cols * sizeof(float));
  };
  for (size_t i = 0; i < kAhead; ++i) fetch(i);
  bool finite = true;
  for (size_t i = 0; i < additions.size(); ++i) {
    fetch(i + kAhead);
    const auto [from, to] = additions[i];
    kernels::Add(gradients.Rows(from, 1), gradients.Rows(to, 1));
    finite &= kernels::AllFinite({gradients[to], gradients.cols});
  }
  return finite;
}

}  // namespace

void TableUses::Plan(table::Deduplicator& deduplicator, Buffer<table::Key>& distinct) {
  rows_.resize(keys_.size());
  slots_.resize(keys_.size());
  chains_.resize(keys_.size());
  deduplicator.Run(keys_, rows_.data(), distinct);
  const LaneRange all{0, static_cast<uint32_t>(lane_starts_.size() - 1)};
  const size_t depths = all.depth() + 1;
  additions_.resize(kPieces * depths);
  for (std::vector<Addition>& additions : additions_) additions.clear();

  uint32_t seen = 0;  // Keys are numbered as they first appear.
  auto spare = static_cast<uint32_t>(distinct.size());
  first_starts_.assign(1, seen);
  spare_starts_.assign(1, spare);
  for (uint32_t lane = 0; lane < all.end; ++lane) {
    for (size_t use = lane_starts_[lane]; use < lane_starts_[lane + 1]; ++use) {
      const uint32_t row = rows_[use];
      if (row == seen) chains_[seen++] = {lane, row, row};
      uint32_t& latest = chains_[row].latest;
      if (chains_[latest].lane != lane) {
        // This lane leads the right half of the smallest subtree that it shares with the last one.
        // Its sum goes to whichever lane leads the left half.
        LaneRange shared = all;
        size_t depth = 0;
        for (; (lane < shared.right().begin) == (chains_[latest].lane < shared.right().begin);
             ++depth)
          shared = lane < shared.right().begin ? shared.left() : shared.right();
        uint32_t leader = latest;
        while (leader != row && chains_[chains_[leader].earlier].lane >= shared.begin)
          leader = chains_[leader].earlier;
        additions_[row % kPieces * depths + depth].push_back({spare, leader});
        chains_[spare] = {lane, latest, 0};
        latest = spare++;
      }
      slots_[use] = latest;
    }
    first_starts_.push_back(seen);
    spare_starts_.push_back(spare);
  }
  slot_count_ = spare;
}

std::array<Matrix, 2> TableUses::RowsOf(size_t lane, Matrix gradients) const {
  const auto run = [&](const std::vector<uint32_t>& starts) {
    return gradients.Rows(starts[lane], starts[lane + 1] - starts[lane]);
  };
  return {run(first_starts_), run(spare_starts_)};
}

bool TableUses::Merge(Matrix gradients, ThreadPool& pool) const {
  constexpr size_t kFloatsForAThread = 16 << 10;
  const size_t depths = additions_.size() / kPieces;
  const size_t floats = (slot_count_ - spare_starts_[0]) * gradients.cols + 1;
  std::atomic<bool> finite = true;
  pool.ForEachRange("merge lanes", kPieces, DivideUp(kPieces * kFloatsForAThread, floats),
                    [&](size_t first, size_t count) {
                      // Backwards, so that each piece's deepest additions come first.
                      for (size_t list = (first + count) * depths; list-- > first * depths;) {
                        if (!AddRowsInPairs(additions_[list], gradients)) finite = false;
                      }
                    });
  return finite;
}

}  // namespace rowmill::nn
