// Spills rows to disk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "kernels/matrix.h"
#include "table/keys/key.h"

namespace rowmill::table {

// A copy of some rows as they are stored.
class RowBlock {
 public:
  explicit RowBlock(size_t stride) : stride_(stride) {}

  size_t size() const { return keys_.size(); }
  // Large enough to be worth handing on, and small enough for the cache.
  bool is_full() const { return words_.size() * sizeof(float) + size() * 32 >= 128 << 10; }
  std::span<const Key> keys() const { return keys_; }
  ConstMatrix words() const { return {words_.data(), size(), stride_}; }
  std::string_view name(size_t i) const {
    return {names_.data() + name_ends_[i], names_.data() + name_ends_[i + 1]};
  }
  // The serial of the ChangeLog that knows of the row's last change, or 0.
  uint32_t changed_in(size_t i) const { return changed_in_[i]; }

  // `words` may have any alignment.
  void Add(Key key, const void* words, std::string_view name, uint32_t changed_in);
  void Clear();

 private:
  size_t stride_;
  std::vector<Key> keys_;
  Buffer<float> words_;
  std::string names_;
  std::vector<size_t> name_ends_{0};
  std::vector<uint32_t> changed_in_;
};

// Scratch space for the rows that a process has no memory for: a RocksDB database in a folder of
// its own, which goes with this object. Nothing in it outlives a crash, so it keeps no log and is
// never recovered; the folder of a process that died is removed by the next. Thread-safe.
class DiskTier {
 public:
  // It uses up to about a quarter of `memory_limit`, as it grows.
  DiskTier(const std::string& parent_folder, uint64_t memory_limit);
  ~DiskTier();

  // Ends its threads and removes its folder. Nothing may use it afterwards.
  void Close();

 private:
  friend class DiskTable;
  friend class DiskWriter;
  struct Database;

  std::unique_ptr<Database> database_;
};

// One table's part of a DiskTier. Failures are Errors that name the folder.
class DiskTable {
 public:
  using Visitor = FunctionRef<void(const RowBlock&)>;

  explicit DiskTable(std::shared_ptr<DiskTier> tier);
  DiskTable(const DiskTable&) = delete;
  DiskTable& operator=(const DiskTable&) = delete;
  ~DiskTable();

  // Its place among the tier's tables.
  uint32_t number() const { return number_; }

  // These visit rows by rising key, and `visit` may change the table. Get passes over absent keys,
  // most of which cost no read.
  void Get(std::span<const Key> keys, size_t stride, Visitor visit) const;
  void Scan(size_t stride, Visitor visit) const;

 private:
  friend class DiskWriter;

  std::shared_ptr<DiskTier> tier_;
  uint32_t number_;
};

// Adds, replaces and erases rows in the tables of one tier. The changes go straight into a sorted
// file, and none is seen until that is committed.
//
// Nothing may be written to the database in any other way: RocksDB 7.8 orders its files by
// sequence number, and can fail when an ingested one falls within a flushed one's range.
class DiskWriter {
 public:
  DiskWriter();
  ~DiskWriter();

  // The changes come by rising table number, and then by rising key.
  void Add(const DiskTable& table, const RowBlock& block);
  void Erase(const DiskTable& table, Key key);
  void Commit();

 private:
  struct File;

  File& FileFor(const DiskTable& table);

  std::unique_ptr<File> file_;
};

}  // namespace rowmill::table
