#include "table/spill/disk_table.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"

namespace rowmill::table {
namespace {

// A log's offsets have 32 bits, and must reach past its garbage too.
constexpr uint64_t kMostLiveBytes = 256 << 20;
constexpr uint64_t kHarmlessGarbage = 64 << 10;

}  // namespace

DiskTable::DiskTable(std::shared_ptr<DiskTier> tier, size_t stride, size_t most_rows_of_a_log)
    : tier_(std::move(tier)), stride_(stride), most_rows_of_a_log_(most_rows_of_a_log) {
  logs_.push_back(std::make_unique<RowLog>(*tier_, stride_, HashRange(), 0));
}

size_t DiskTable::LogOf(Key key) const {
  const auto after = std::ranges::upper_bound(logs_, Mix(key), {},
                                              [](const auto& log) { return log->hashes().first; });
  return static_cast<size_t>(after - logs_.begin()) - 1;
}

void DiskTable::RequireUsable() const {
  if (has_lost_rows_) throw Error("{}: some spilled rows could not be read back", tier_->folder());
}

void DiskTable::Add(const RowBlock& block) {
  RequireUsable();
  for (size_t first = 0; first < block.size();) {
    const size_t place = LogOf(block.keys()[first]);
    size_t end = first + 1;
    while (end < block.size() && LogOf(block.keys()[end]) == place) ++end;
    RowLog& log = *logs_[place];
    if (log.rows() + end - first > log.capacity() || log.live_bytes() > kMostLiveBytes ||
        log.garbage_bytes() > log.live_bytes() + kHarmlessGarbage || log.is_frozen()) {
      Rewrite(place, end - first);
      continue;
    }
    const size_t elsewhere = size_ - log.rows();
    try {
      log.Append(block, first, end);
    } catch (const Error&) {
      size_ = elsewhere + log.rows();
      throw;
    }
    size_ = elsewhere + log.rows();
    first = end;
  }
}

void DiskTable::Rewrite(size_t place, size_t more) {
  const RowLog& old = *logs_[place];
  const HashRange hashes = old.hashes();
  const bool splits = old.rows() > most_rows_of_a_log_ || old.live_bytes() > kMostLiveBytes;
  const auto half_of = [&](Key key) {
    return splits && Mix(key) >= hashes.Half(1).first ? 1U : 0U;
  };
  std::array<size_t, 2> rows = {old.rows(), 0};
  if (splits) {
    rows = {};
    old.Scan([&](const RowBlock& block) {
      for (const Key key : block.keys()) ++rows[half_of(key)];
    });
  }
  std::vector<std::unique_ptr<RowLog>> made;
  for (size_t half = 0; half < (splits ? 2 : 1); ++half) {
    made.push_back(std::make_unique<RowLog>(*tier_, stride_, splits ? hashes.Half(half) : hashes,
                                            rows[half] + rows[half] / 3 + more));
  }
  old.Scan([&](const RowBlock& block) {
    for (size_t first = 0, end = 0; first < block.size(); first = end) {
      const size_t half = half_of(block.keys()[first]);
      while (end < block.size() && half_of(block.keys()[end]) == half) ++end;
      made[half]->Append(block, first, end);
    }
  });

  logs_[place] = std::move(made[0]);
  if (splits) logs_.insert(logs_.begin() + static_cast<ptrdiff_t>(place) + 1, std::move(made[1]));
  for (size_t half = 0; half < made.size(); ++half) logs_[place + half]->SettleIndex();
}

void DiskTable::ReadEach(std::span<const Key> keys, FunctionRef<void(RowLog&, Key, RowBlock&)> read,
                         BlockVisitor visit) const {
  constexpr size_t kAhead = 8;
  RowBlock block(stride_);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i + kAhead < keys.size()) logs_[LogOf(keys[i + kAhead])]->Prefetch(keys[i + kAhead]);
    read(*logs_[LogOf(keys[i])], keys[i], block);
    if (!block.is_full()) continue;
    visit(block);
    block.Clear();
  }
  if (block.size() != 0) visit(block);
}

void DiskTable::Copy(std::span<const Key> keys, BlockVisitor visit) const {
  RequireUsable();
  ReadEach(
      keys, [](const RowLog& log, Key key, RowBlock& out) { log.Copy(key, out); }, visit);
}

void DiskTable::Take(std::span<const Key> keys, BlockVisitor visit) {
  RequireUsable();
  // After a failure, a row may be neither here nor with the caller. No save may then go without it.
  has_lost_rows_ = true;
  const auto take = [](RowLog& log, Key key, RowBlock& out) { log.Take(key, out); };
  ReadEach(keys, take, [&](const RowBlock& block) {
    visit(block);
    size_ -= block.size();
  });
  has_lost_rows_ = false;
}

void DiskTable::Scan(BlockVisitor visit) const {
  RequireUsable();
  for (const auto& log : logs_) log->Scan(visit);
}

}  // namespace rowmill::table
