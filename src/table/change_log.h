// Tracks what a delta checkpoint must hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/memory.h"
#include "table/row_format.h"
#include "table/row_set.h"
#include "table/row_stream.h"

namespace rowmill::table {

// The keys whose rows have been made, changed or dropped since a save, so that the next costs as
// much as they do and not as much as the table. Told of each change before it is made.
class ChangeLog {
 public:
  // `serial` tells this log from the table's earlier ones, and is not 0.
  ChangeLog(SaveMark since, uint32_t serial, size_t rows)
      : since_(since), serial_(serial), rows_before_(rows) {}

  const SaveMark& since() const { return since_; }
  uint32_t serial() const { return serial_; }
  size_t rows_before() const { return rows_before_; }
  uint64_t replaced_digest() const { return replaced_digest_; }
  // A key is listed again if its row was dropped and made anew.
  std::span<Key> keys() const { return {keys_.as<Key>(), size_}; }
  size_t bytes() const { return size_ * sizeof(Key); }

  // For rows in memory. Entries of kNoRow are passed over.
  void NoteChanging(std::span<const Key> keys, const uint32_t* rows, const RowFormat& format,
                    ConstMatrix table);
  void NoteMade(std::span<const Key> keys, size_t first_row);
  // For a row that is as it was saved.
  void NoteReplacing(Key key, const RowFormat& format, const float* row);

  // A row takes this with it when it moves.
  bool has_changed(size_t row) const { return changed_.contains(row); }
  void MarkChanged(size_t row) { changed_.Insert(row); }
  void Renumber(const Removal& removal);

 private:
  void Append(Key key);

  SaveMark since_;
  uint32_t serial_;
  size_t rows_before_;
  RowSet changed_;
  Region keys_;
  size_t size_ = 0;
  uint64_t replaced_digest_ = 0;
  Buffer<float> widened_;
};

}  // namespace rowmill::table
