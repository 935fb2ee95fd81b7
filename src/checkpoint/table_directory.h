// Saves and loads tables without a model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/save_folder.h"
#include "checkpoint/snapshot_reader.h"

namespace rowmill::checkpoint {

// What tables.json says.
struct TableIndex {
  SavedTables saved;
  std::vector<uint64_t> steps;  // How many each table has taken.
  // A file of the user's own that belongs to the same save, such as dense weights. May be empty.
  std::string attachment;
  uint64_t attachment_checksum = 0;
};

// Nothing if no tables have been saved there.
std::optional<TableIndex> ReadTableIndex(io::FileSystem& files, const std::string& folder);
// Verifies its checksum.
std::string ReadAttachment(io::FileSystem& files, const TableIndex& index);

// Tables that belong to no model, such as a standing server's: shard files, and tables.json with
// the `tables` and `snapshot` of a manifest. Locked for as long as this object lives.
class TableDirectory : public SaveFolder {
 public:
  TableDirectory(io::FileSystem& files, const std::string& path);

  // Nothing if none have been saved.
  std::optional<SavedTables> Read() const;
  // Without `steps`, every table is at the snapshot's.
  void Commit(const std::vector<table::TableSpec>& specs, const Snapshot& snapshot,
              const std::vector<uint64_t>& steps = {}, std::string_view attachment = "");
};

}  // namespace rowmill::checkpoint
