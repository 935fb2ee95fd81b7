#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/save_folder.h"
#include "store/snapshot_reader.h"

namespace rowmill {

// Tables that belong to no model, such as a standing server's: shard files, and tables.json with
// the `tables` and `snapshot` of a manifest. Locked for as long as this object lives.
class TableDirectory : public SaveFolder {
 public:
  TableDirectory(FileSystem& files, const std::string& path);

  // Nothing if none have been saved.
  std::optional<SavedTables> Read() const;
  void Commit(const std::vector<TableSpec>& specs, const Snapshot& snapshot);
};

}  // namespace rowmill
