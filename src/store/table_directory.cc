#include "store/table_directory.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "store/manifest.h"

namespace rowmill {
namespace {

constexpr const char* kIndex = "tables.json";
constexpr const char* kFormat = "rowmill tables";

}  // namespace

TableDirectory::TableDirectory(FileSystem& files, const std::string& path)
    : SaveFolder(files, path) {
  // Saving here would remove that model's shards.
  if (files.Open(JoinPath(path, "manifest.json")) != nullptr)
    throw InputError("{}: this folder holds a model. Choose another", path);
  LockForWriting();
}

std::optional<SavedTables> TableDirectory::Read() const {
  const std::string index = JoinPath(path(), kIndex);
  const auto file = files().Open(index);
  if (file == nullptr) return std::nullopt;
  try {
    const Json json = ParseShallow(ReadAll(*file));
    if (json.at("format") != kFormat || json.at("format_version") != Manifest::kFormatVersion) {
      throw InputError("its format is {} version {}", Dump(json["format"]),
                       Dump(json.at("format_version")));
    }
    std::vector<TableSpec> specs = TableSpecsFromJson(json.at("tables"));
    Snapshot snapshot = Snapshot::FromJson(json.at("snapshot"), specs.size());
    return SavedTables{path(), std::move(specs), std::move(snapshot)};
  } catch (const std::exception& error) {
    throw InputError("{}: cannot be restored: {}", index, error.what());
  }
}

void TableDirectory::Commit(const std::vector<TableSpec>& specs, const Snapshot& snapshot) {
  const Json json = {{"format", kFormat},
                     {"format_version", Manifest::kFormatVersion},
                     {"tables", ToJson(specs)},
                     {"snapshot", snapshot.ToJson()}};
  Replace(kIndex, Dump(json, 1) + '\n', snapshot.shards);
}

}  // namespace rowmill
