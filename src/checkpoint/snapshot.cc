#include "checkpoint/snapshot.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <set>

#include "base/error.h"
#include "base/text.h"

namespace rowmill::checkpoint {

uint64_t Snapshot::RowsOf(size_t table) const {
  uint64_t rows = 0;
  for (const ShardInfo& shard : shards) rows += static_cast<uint64_t>(shard.rows[table]);
  return rows;
}

std::string Snapshot::Digest() const {
  uint64_t digest = 0;
  for (const ShardInfo& shard : shards) digest += shard.digest;
  return ToHex(digest);
}

uint64_t Snapshot::Generation() const {
  return shards.empty() ? 0 : GenerationOf(shards.back().file);
}

std::vector<uint64_t> Snapshot::LastChecksums() const {
  std::vector<uint64_t> checksums;
  for (const ShardInfo& shard : shards) {
    if (GenerationOf(shard.file) == Generation()) checksums.push_back(shard.checksum);
  }
  return checksums;
}

Snapshot::Sizes Snapshot::Measure() const {
  Sizes sizes;
  std::set<uint64_t> deltas;
  for (const ShardInfo& shard : shards) {
    (shard.is_delta ? sizes.delta_bytes : sizes.whole_bytes) += shard.bytes;
    if (shard.is_delta) deltas.insert(GenerationOf(shard.file));
  }
  sizes.deltas = deltas.size();
  return sizes;
}

bool Snapshot::HasRoomForDelta(uint64_t most) const {
  const Sizes sizes = Measure();
  return sizes.deltas < most && sizes.delta_bytes < sizes.whole_bytes;
}

Snapshot Snapshot::FollowedBy(uint64_t new_step, const std::vector<ShardInfo>& new_shards) const {
  Snapshot next{new_step, new_shards.at(0).is_delta ? shards : std::vector<ShardInfo>()};
  next.shards.insert(next.shards.end(), new_shards.begin(), new_shards.end());
  return next;
}

Json Snapshot::ToJson() const {
  Json list = Json::array();
  for (const ShardInfo& shard : shards) {
    list.push_back({{"file", shard.file},
                    {"bytes", shard.bytes},
                    {"checksum", ToHex(shard.checksum)},
                    {"buckets", {shard.buckets.begin, shard.buckets.end}},
                    {"digest", ToHex(shard.digest)},
                    {"rows", shard.rows}});
    if (shard.is_delta) list.back()["delta"] = true;
  }
  return {{"step", step}, {"digest", Digest()}, {"shards", std::move(list)}};
}

Snapshot Snapshot::FromJson(const Json& json, size_t tables) {
  Snapshot snapshot{json.at("step")};
  for (const Json& entry : json.at("shards")) {
    const ShardInfo& shard = snapshot.shards.emplace_back(
        ShardInfo{.file = entry.at("file"),
                  .bytes = entry.at("bytes"),
                  .checksum = FromHex(entry.at("checksum")),
                  .buckets = {entry.at("buckets").at(0), entry.at("buckets").at(1)},
                  .rows = entry.at("rows"),
                  .digest = FromHex(entry.at("digest")),
                  .is_delta = entry.value("delta", false)});
    // The name must not lead out of the folder.
    if (GenerationOf(shard.file) == 0 || shard.rows.size() != tables) {
      throw InputError("the entry for '{}' is not valid", Printable(shard.file));
    }
  }
  return snapshot;
}

std::string ShardFileName(uint64_t generation, uint32_t shard) {
  return fmt::format("weights-{:06}-{:03}.safetensors", generation, shard);
}

uint64_t GenerationOf(const std::string& file_name) {
  const std::vector<std::string_view> parts = Split(file_name, '-');
  if (parts.size() != 3) return 0;
  uint64_t generation = 0;
  uint32_t shard = 0;
  std::from_chars(parts[1].begin(), parts[1].end(), generation);
  std::from_chars(parts[2].begin(), parts[2].end(), shard);
  return file_name == ShardFileName(generation, shard) ? generation : 0;
}

}  // namespace rowmill::checkpoint
