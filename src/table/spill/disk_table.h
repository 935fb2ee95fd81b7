// The rows of one table that are on disk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "table/spill/disk_tier.h"
#include "table/spill/row_block.h"
#include "table/spill/row_log.h"

namespace rowmill::table {

// Each range of hashes has a log of its own, which is split in two when it gets large. So cleaning
// one up takes a bounded time and little extra room, however large the table is.
class DiskTable {
 public:
  static constexpr size_t kMostRowsOfALog = 1 << 18;

  // A row has `stride` words.
  DiskTable(std::shared_ptr<DiskTier> tier, size_t stride,
            size_t most_rows_of_a_log = kMostRowsOfALog);

  const std::shared_ptr<DiskTier>& tier() const { return tier_; }
  size_t size() const { return size_; }

  // The keys are not here yet. Keys in the order of their hashes take the fewest writes. If it
  // fails, the first rows may have been added, as size() shows, and nothing else has changed.
  void Add(const RowBlock& block);
  // These visit the rows of those keys that are here, in order. Take removes them, and so passes
  // over a key that repeats. Most absent keys cost no read.
  void Copy(std::span<const Key> keys, BlockVisitor visit) const;
  void Take(std::span<const Key> keys, BlockVisitor visit);
  // In the same order until the next change. `visit` may take rows that it has been given.
  void Scan(BlockVisitor visit) const;

 private:
  size_t LogOf(Key key) const;
  void RequireUsable() const;
  // Moves a log's rows to one or two new ones, which have room for `more`.
  void Rewrite(size_t place, size_t more);
  void ReadEach(std::span<const Key> keys, FunctionRef<void(RowLog&, Key, RowBlock&)> read,
                BlockVisitor visit) const;

  const std::shared_ptr<DiskTier> tier_;
  const size_t stride_;
  const size_t most_rows_of_a_log_;
  std::vector<std::unique_ptr<RowLog>> logs_;  // By rising hash.
  size_t size_ = 0;
  bool has_lost_rows_ = false;
};

}  // namespace rowmill::table
