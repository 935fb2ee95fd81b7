#include "checkpoint/table_directory.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shard_writer.h"

namespace rowmill::checkpoint {
namespace {

constexpr const char* kFormat = "rowmill tables";

TableIndex ParseIndex(const Json& json, const std::string& folder) {
  if (json.at("format") != kFormat || json.at("format_version") > Manifest::kFormatVersion) {
    throw InputError("its format is {} version {}", Dump(json["format"]),
                     Dump(json.at("format_version")));
  }
  TableIndex index{{folder, table::TableSpecsFromJson(json.at("tables"))}};
  const size_t tables = index.saved.specs.size();
  index.saved.snapshot = Snapshot::FromJson(json.at("snapshot"), tables);
  index.steps = json.value("steps", std::vector(tables, index.saved.snapshot.step));
  if (index.steps.size() != tables) throw InputError("the steps do not match the tables");
  if (json.contains("attachment")) {
    index.attachment = json["attachment"].at("file");
    index.attachment_checksum = FromHex(json["attachment"].at("checksum"));
    // The name must not lead out of the folder.
    if (GenerationOf(index.attachment) == 0) throw InputError("the attachment is not valid");
  }
  return index;
}

}  // namespace

std::optional<TableIndex> ReadTableIndex(io::FileSystem& files, const std::string& folder) {
  const std::string path = io::JoinPath(folder, SaveFolder::kTableIndex);
  const auto file = files.Open(path);
  if (file == nullptr) return std::nullopt;
  try {
    return ParseIndex(ParseShallow(io::ReadAll(*file)), folder);
  } catch (const std::exception& error) {
    throw InputError("{}: cannot be restored: {}", path, error.what());
  }
}

std::string ReadAttachment(io::FileSystem& files, const TableIndex& index) {
  if (index.attachment.empty()) return "";
  const std::string path = io::JoinPath(index.saved.folder, index.attachment);
  const auto file = files.Open(path);
  if (file == nullptr) throw MissingShard("{}: this part of the model is missing", path);
  std::string bytes = io::ReadAll(*file);
  if (HashText(bytes) != index.attachment_checksum)
    throw InputError("{}: the model is damaged: the file fails its checksum", path);
  return bytes;
}

TableDirectory::TableDirectory(io::FileSystem& files, const std::string& path)
    : SaveFolder(files, path) {
  // Saving here would remove that model's shards.
  if (!Has(kTableIndex) && HasOwnIndex(kManifest))
    throw InputError("{}: this folder holds a model. Choose another", path);
  RequireOwnIndex(kTableIndex);
  LockForWriting();
}

std::optional<SavedTables> TableDirectory::Read() const {
  std::optional<TableIndex> index = ReadTableIndex(files(), path());
  return index ? std::optional(std::move(index->saved)) : std::nullopt;
}

void TableDirectory::Commit(const std::vector<table::TableSpec>& specs, const Snapshot& snapshot,
                            const std::vector<uint64_t>& steps, std::string_view attachment) {
  Json json = {{"format", kFormat},
               {"format_version", Manifest::kFormatVersion},
               {"tables", ToJson(specs)},
               {"snapshot", snapshot.ToJson()}};
  if (!steps.empty()) json["steps"] = steps;
  std::vector<ShardInfo> kept = snapshot.shards;
  if (!attachment.empty()) {
    // Named as one more shard, so that it is collected as they are.
    const std::string name =
        ShardFileName(snapshot.Generation(), static_cast<uint32_t>(kept.size()));
    kept.push_back(WriteShard(*this, name, {&attachment, 1}));
    json["attachment"] = {{"file", name}, {"checksum", ToHex(kept.back().checksum)}};
  }
  ReplaceIndex(kTableIndex, Dump(json, 1) + '\n');
  RemoveShardsBut(kept);
}

}  // namespace rowmill::checkpoint
