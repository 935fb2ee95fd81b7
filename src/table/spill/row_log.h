// The spilled rows of one range of a table's hashes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "table/spill/disk_tier.h"
#include "table/spill/log_index.h"
#include "table/spill/row_block.h"

namespace rowmill::table {

// The hashes that agree with `first` in their highest `common_bits`.
struct HashRange {
  uint64_t first = 0;
  int common_bits = 0;

  HashRange Half(uint64_t which) const {
    return {first | which << (63 - common_bits), common_bits + 1};
  }
};

// Rows are appended to a log, and read from it one at a time. A row that leaves is only taken out
// of the index, so its record stays behind as garbage until the rows move to a new log.
class RowLog {
 public:
  // The index has room for at least `capacity` rows.
  RowLog(DiskTier& tier, size_t stride, HashRange hashes, size_t capacity)
      : stride_(stride), hashes_(hashes), log_(tier), index_(tier, capacity, hashes.common_bits) {}

  HashRange hashes() const { return hashes_; }
  size_t rows() const { return rows_; }
  size_t capacity() const { return index_.capacity(); }
  uint64_t live_bytes() const { return live_bytes_; }
  uint64_t garbage_bytes() const { return log_.size() - live_bytes_; }
  bool is_frozen() const { return log_.is_frozen(); }
  void SettleIndex() { index_.Settle(); }

  // Adds the rows of `block` from `first` up to `end`, in order. Their keys are not here yet.
  void Append(const RowBlock& block, size_t first, size_t end);
  void Prefetch(Key key) const { index_.Prefetch(Mix(key)); }
  // If the key is here, these add its row to `out`. Take also removes it.
  void Copy(Key key, RowBlock& out) const { Read(key, out); }
  void Take(Key key, RowBlock& out);
  // In the order in which they were added. `visit` may take rows that it has been given.
  void Scan(BlockVisitor visit) const;

 private:
  // A record is this, then the row's words, and then its name.
  struct Header {
    Key key;
    uint32_t changed_in;
    uint32_t name_bytes;
  };

  size_t BytesOf(size_t name_bytes) const {
    return sizeof(Header) + stride_ * sizeof(float) + name_bytes;
  }
  void Unpack(const char* record, RowBlock& out) const;
  // Returns the record's offset.
  std::optional<uint32_t> Read(Key key, RowBlock& out) const;

  const size_t stride_;
  const HashRange hashes_;
  PagedBytes log_;
  LogIndex index_;
  size_t rows_ = 0;
  uint64_t live_bytes_ = 0;
  size_t longest_name_ = 0;
};

}  // namespace rowmill::table
