// Writes the rows of some tables to one shard file.
#pragma once

#include <future>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/save_folder.h"
#include "checkpoint/snapshot.h"
#include "io/file_system.h"
#include "table/table.h"

namespace rowmill::checkpoint {

// Where a part of a table, such as its keys or weights, is in a shard file.
std::string TensorName(const table::TableSpec& table, std::string_view part);
// Of its weights there.
std::string TensorType(kernels::RowType type);

struct WrittenShard {
  ShardInfo info;
  // Ready once the file would survive a power cut. It removes the file if it throws.
  std::future<void> synced;
};

// Streams `tables`, which hold the keys of `buckets`, to a new file in `folder`. The disk catches
// up in the background. Refuses weights that are not finite. Leaves no file if it throws.
WrittenShard StartShard(io::FileSystem& files, const std::string& folder, const std::string& name,
                        std::span<const table::RowStream> tables, table::BucketRange buckets);

// These wait for the disk.
ShardInfo WriteShard(io::FileSystem& files, const std::string& folder, const std::string& name,
                     std::span<const table::RowStream> tables, table::BucketRange buckets);
// For a new save that is one file.
ShardInfo WriteAsOneShard(const SaveFolder& folder, std::span<const table::RowStream> tables);
// For a file that is at hand in pieces, and has no tables.
ShardInfo WriteShard(const SaveFolder& folder, const std::string& name,
                     std::span<const std::string_view> pieces);

struct SaveRequest {
  std::string folder;
  std::string file;
  // If not empty, asks for a delta on top of the save whose Snapshot::LastChecksums these are.
  std::vector<uint64_t> after;
  // Whether the next save may be a delta.
  bool tracks_changes = false;
  // Lets a TableStore return once the file system has the rows, while the disk catches up.
  bool syncs_in_background = false;
};

// StartShard for tables that are in use, under `names` if there are any. Nothing if a delta is
// asked for, but the changes were not tracked from just that save, or are most of the rows.
std::optional<WrittenShard> SaveShard(io::FileSystem& files,
                                      std::span<table::Savable* const> tables,
                                      std::span<const std::string> names,
                                      table::BucketRange buckets, const SaveRequest& request);

// For after a save, of which this is a file.
void TrackChangesFrom(const ShardInfo& shard, std::span<table::Savable* const> tables,
                      const SaveRequest& request);

}  // namespace rowmill::checkpoint
