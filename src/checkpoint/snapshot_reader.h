// Reads the rows of a save.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/snapshot.h"
#include "io/file_system.h"
#include "table/dense_table.h"
#include "table/table.h"

namespace rowmill::checkpoint {

// A file that a manifest names is gone: the model is damaged, or a newer save has replaced it.
class MissingShard : public InputError {
 public:
  using InputError::InputError;
};

// Where saved tables are, and what they were saved as.
struct SavedTables {
  std::string folder;
  std::vector<table::TableSpec> specs;
  Snapshot snapshot;
};

// Streams saved rows in bounded memory. It holds its files open, so later saves do not disturb it.
class SnapshotReader {
 public:
  // Opens the shards that overlap `buckets`, and verifies their checksums.
  SnapshotReader(io::FileSystem& files, SavedTables saved, table::BucketRange buckets = {},
                 ThreadPool& pool = ThreadPool::InPlace());

  // Calls `visit` with pieces of one table, which together hold its rows in `buckets`. It keeps the
  // keys of the table's deltas in memory meanwhile.
  void Read(size_t table, bool with_state, table::RowVisitor visit) const;
  // The same, with all else that a save needs. It holds for as long as this does.
  table::RowStream Stream(size_t table) const;
  // All of a dense table, with any state beside the weights. Rows that were not saved are zeros.
  MatrixBuffer ReadDense(size_t table, bool with_state) const;

  // For a snapshot of one file with other tensors than those of tables. `room_for` gives the memory
  // for so many bytes.
  void ReadTensor(const std::string& name, const std::string& dtype,
                  FunctionRef<void*(uint64_t bytes)> room_for) const;

  // Fills an empty table, which gets the saved optimizer state if it has the same rule. If it is
  // saved alike, it then tracks its changes. `after_piece` may spill the table.
  void Load(
      size_t table, table::Table& into, FunctionRef<void()> after_piece = [] {}) const;
  void Load(size_t table, table::DenseTable& into) const;
  // For a snapshot of only the deltas that follow what `into` holds.
  void CatchUp(
      size_t table, table::Table& into, FunctionRef<void()> after_piece = [] {}) const;

 private:
  struct Shard {
    std::string path;
    const ShardInfo* info;
    std::unique_ptr<io::ReadableFile> file;
    std::map<std::string, Tensor> tensors;
  };

  void Verify(Shard& shard) const;
  void LoadFilesAtOnce(size_t table, table::Table& into, FunctionRef<void()> after_piece) const;
  table::RowParts PartsFor(size_t table, const table::Table& into) const;
  void RestoreCounts(const Shard& shard, size_t table, table::Table& into) const;
  void Scan(size_t table, table::RowParts parts, table::RowVisitor visit) const;
  // Passes over the keys in `replaced`, if that is not null.
  void ReadShard(const Shard& shard, size_t table, table::RowParts parts,
                 const table::KeyIndex* replaced, table::RowVisitor visit) const;
  // For a list of 64-bit values, which the shard may lack.
  void ReadList(const Shard& shard, size_t table, std::string_view part,
                FunctionRef<void(std::span<const uint64_t>)> visit) const;
  void ReadCounts(const Shard& shard, size_t table, table::CountVisitor visit) const;

  SavedTables saved_;
  table::BucketRange buckets_;
  ThreadPool& pool_;
  std::vector<Shard> shards_;
};

}  // namespace rowmill::checkpoint
