#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file_system.h"
#include "base/function_ref.h"
#include "store/safetensors.h"
#include "store/snapshot.h"
#include "table/table.h"

namespace rowmill {

// A file that a manifest names is gone: the model is damaged, or a newer save has replaced it.
class MissingShard : public InputError {
 public:
  using InputError::InputError;
};

// Where saved tables are, and what they were saved as.
struct SavedTables {
  std::string folder;
  std::vector<TableSpec> specs;
  Snapshot snapshot;
};

// Streams saved rows in bounded memory. It holds its files open, so later saves do not disturb it.
class SnapshotReader {
 public:
  struct Rows {
    const KeyList& list;
    ConstMatrix weights;
    ConstMatrix state;  // No columns unless asked for.
  };

  // Opens the shards that overlap `buckets`, and verifies their checksums.
  SnapshotReader(FileSystem& files, SavedTables saved, BucketRange buckets = {});

  // Calls `visit` with pieces of one table, which together hold its rows in `buckets`.
  void Read(size_t table, bool with_state, FunctionRef<void(const Rows&)> visit) const;

  // Fills an empty table. It gets the saved optimizer state if it has the same rule.
  void Load(size_t table, Table& into) const;

 private:
  struct Shard {
    std::string path;
    const ShardInfo* info;
    std::unique_ptr<ReadableFile> file;
    std::map<std::string, Tensor> tensors;
  };

  void Verify(Shard& shard) const;
  void ReadShard(const Shard& shard, size_t table, bool with_state,
                 FunctionRef<void(const Rows&)> visit) const;

  SavedTables saved_;
  BucketRange buckets_;
  std::vector<Shard> shards_;
};

}  // namespace rowmill
