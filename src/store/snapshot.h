#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "table/key.h"

namespace rowmill {

// One immutable file, with the rows of some buckets of every table.
struct ShardInfo {
  std::string file;
  uint64_t bytes = 0;
  uint64_t checksum = 0;
  BucketRange buckets;
  std::vector<uint64_t> rows;  // For each table.
  // The sum of a hash of each row's table, key and weights. Sums of shards add up.
  uint64_t digest = 0;
};

// All the tables after one step.
struct Snapshot {
  uint64_t step = 0;
  std::vector<ShardInfo> shards;

  uint64_t RowsOf(size_t table) const;
  std::string Digest() const;

  Json ToJson() const;
  // Throws an InputError or a JSON exception unless each shard describes `tables` tables.
  static Snapshot FromJson(const Json& json, size_t tables);
};

// A save's files share a generation that no earlier save in the folder has used.
std::string ShardFileName(uint64_t generation, uint32_t shard);
// 0 for a name that ShardFileName did not make.
uint64_t GenerationOf(const std::string& file_name);

// 64-bit values go into JSON as 16 hex digits, which every parser keeps exact.
std::string ToHex(uint64_t value);
uint64_t FromHex(const std::string& text);

}  // namespace rowmill
