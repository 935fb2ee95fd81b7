#include "train/device/row_cache.h"

#include <utility>

namespace rowmill::train {

void RowCache::BeginStep() {
  // So that a stream's old favourites make way in time.
  constexpr uint32_t kHalfLife = 1 << 14;
  uses_to_beat_ = 0;
  if (++step_ % kHalfLife != 0) return;
  for (std::vector<Row>& rows : tables_) {
    for (Row& row : rows) row.uses /= 2;
  }
}

uint32_t RowCache::Use(size_t table, uint32_t row) {
  std::vector<Row>& rows = tables_[table];
  if (row >= rows.size()) rows.resize(row + 1);
  ++rows[row].uses;
  if (rows[row].slot != kNoSlot) entries_[rows[row].slot].last_step = step_;
  return rows[row].slot;
}

uint32_t RowCache::Admit(size_t table, uint32_t row, table::Key key) {
  Row& own = tables_[table][row];
  own.slot = TakeSlotFor(own.uses);
  if (own.slot == kNoSlot) return kNoSlot;
  entries_[own.slot] = {.key = key,
                        .table = static_cast<uint32_t>(table),
                        .row = row,
                        .slot = own.slot,
                        .last_step = step_};
  return own.slot;
}

uint32_t RowCache::TakeSlotFor(uint32_t uses) {
  if (!free_slots_.empty()) {
    const uint32_t slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }
  if (entries_.size() < capacity_) {
    entries_.emplace_back();
    return static_cast<uint32_t>(entries_.size() - 1);
  }
  if (uses <= uses_to_beat_) return kNoSlot;

  constexpr int kSlotsToCompare = 16;
  const Entry* coldest = nullptr;
  for (int i = 0; i < kSlotsToCompare; ++i) {
    hand_ = hand_ % (capacity_ - 1) + 1;
    const Entry& entry = entries_[hand_];
    if (entry.last_step != step_ &&
        (coldest == nullptr || RowOf(entry).uses < RowOf(*coldest).uses))
      coldest = &entry;
  }
  if (coldest == nullptr) return kNoSlot;
  // A swap costs as many bytes as two uses of a row that is streamed.
  uses_to_beat_ = RowOf(*coldest).uses + 1;
  if (uses <= uses_to_beat_) return kNoSlot;
  leaving_.push_back(*coldest);
  return std::exchange(RowOf(*coldest).slot, kNoSlot);
}

std::vector<RowCache::Entry> RowCache::TakeLeaving() { return std::exchange(leaving_, {}); }

// The latest step may be yet to run, so its rows count as changed next time too.
std::vector<RowCache::Entry> RowCache::TakeChanged() {
  std::vector<Entry> changed;
  for (const Entry& entry : entries_) {
    if (entry.slot != kNoSlot && entry.last_step >= first_changing_step_) changed.push_back(entry);
  }
  first_changing_step_ = step_;
  return changed;
}

void RowCache::Forget(size_t table) {
  for (const Row& row : std::exchange(tables_[table], {})) {
    if (row.slot == kNoSlot) continue;
    entries_[row.slot] = {};
    free_slots_.push_back(row.slot);
  }
}

}  // namespace rowmill::train
