// Lists the shard files that make up one save.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "table/keys/key.h"

namespace rowmill::checkpoint {

// One immutable file, with rows of some buckets of every table. Several may share the buckets.
struct ShardInfo {
  std::string file;
  uint64_t bytes = 0;
  uint64_t checksum = 0;
  table::BucketRange buckets;
  // What it adds to each table's rows, and to the digest: the sum of RowDigest over all rows.
  std::vector<int64_t> rows;
  uint64_t digest = 0;
  // A delta replaces and removes rows of the shards before it.
  bool is_delta = false;
};

// All the tables after one step: the shards of a whole save, then those of each delta since.
struct Snapshot {
  uint64_t step = 0;
  std::vector<ShardInfo> shards;

  uint64_t RowsOf(size_t table) const;
  std::string Digest() const;
  // Of the last save.
  uint64_t Generation() const;
  // Of the files of the last save, by which tables know whether it is the one that they last saw.
  std::vector<uint64_t> LastChecksums() const;

  struct Sizes {
    uint64_t whole_bytes = 0;
    uint64_t delta_bytes = 0;
    uint64_t deltas = 0;  // Saves, not files.
  };
  Sizes Measure() const;
  // Whether it has fewer than `most` deltas, which together are still smaller than the whole save.
  bool HasRoomForDelta(uint64_t most) const;

  // The snapshot after a save that wrote these shards. Deltas are added, and a whole save replaces.
  Snapshot FollowedBy(uint64_t new_step, const std::vector<ShardInfo>& new_shards) const;

  Json ToJson() const;
  // Throws an InputError or a JSON exception unless each shard describes `tables` tables.
  static Snapshot FromJson(const Json& json, size_t tables);
};

inline constexpr uint64_t kUsualMostDeltas = 16;

// A save's files share a generation that no earlier save in the folder has used.
std::string ShardFileName(uint64_t generation, uint32_t shard);
// 0 for a name that ShardFileName did not make.
uint64_t GenerationOf(const std::string& file_name);

}  // namespace rowmill::checkpoint
