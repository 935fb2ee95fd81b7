// Decides which rows of some tables a device keeps: those that the most steps have used.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "table/keys/key.h"

namespace rowmill::train {

// Rows go by their numbers in the host's tables, so those must not move. That spares it a hash
// table of its own, and an id that is seen only once never enters.
class RowCache {
 public:
  static constexpr uint32_t kNoSlot = 0;

  struct Entry {
    table::Key key = 0;
    uint32_t table = 0;
    uint32_t row = 0;
    uint32_t slot = kNoSlot;
    uint32_t last_step = 0;  // As BeginStep counts them.
  };

  // The first of the `slots` is never used.
  RowCache(size_t tables, size_t slots) : tables_(tables), capacity_(slots), entries_(1) {}

  void BeginStep();
  // Counts the step's use of a row, and returns its slot. Threads may use different tables at once.
  uint32_t Use(size_t table, uint32_t row);
  // Once all the step's rows have been used: gives one a slot, if there is room or it has been used
  // clearly more often than a row that the step does not need.
  uint32_t Admit(size_t table, uint32_t row, table::Key key);

  // The rows that have lost their slots since the last call.
  std::vector<Entry> TakeLeaving();
  // The rows that may differ from the host's, after which they count as equal.
  std::vector<Entry> TakeChanged();
  // For a table that the host has replaced.
  void Forget(size_t table);

 private:
  struct Row {
    uint32_t slot = kNoSlot;
    uint32_t uses = 0;
  };

  Row& RowOf(const Entry& entry) { return tables_[entry.table][entry.row]; }
  uint32_t TakeSlotFor(uint32_t uses);

  std::vector<std::vector<Row>> tables_;
  const size_t capacity_;
  std::vector<Entry> entries_;  // By slot.
  std::vector<uint32_t> free_slots_;
  std::vector<Entry> leaving_;
  uint32_t step_ = 0;
  uint32_t first_changing_step_ = 0;
  size_t hand_ = 0;  // Goes round the slots, in search of rows that are seldom used.
  uint32_t uses_to_beat_ = 0;
};

}  // namespace rowmill::train
