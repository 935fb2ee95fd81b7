// Commits a save atomically, and removes the shards that no save needs.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "checkpoint/snapshot.h"
#include "io/file_system.h"

namespace rowmill::checkpoint {

class FolderInUse : public InputError {
 public:
  using InputError::InputError;
};

// Immutable shard files beside an index that names them. A save writes new shards and takes effect
// when the index is replaced, so the folder always holds one whole save or none. The folder may
// hold a user's files too. They are told from ours by their contents, and are left alone.
class SaveFolder {
 public:
  // The index of a model, and that of saved tables.
  static constexpr const char* kManifest = "manifest.json";
  static constexpr const char* kTableIndex = "tables.json";

  SaveFolder(io::FileSystem& files, std::string path) : files_(files), path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  io::FileSystem& files() const { return files_; }

  // Makes the folder if need be, and keeps other writers out for as long as this object lives.
  void LockForWriting();
  // For the next save's files.
  uint64_t NewGeneration() const;
  // Whether the folder has an index of this name that rowmill wrote, though it may be damaged.
  bool HasOwnIndex(const std::string& name) const;

 protected:
  bool Has(const std::string& name) const {
    return files_.Open(io::JoinPath(path_, name)) != nullptr;
  }
  // Throws an InputError if a file of this name is someone else's.
  void RequireOwnIndex(const std::string& name) const;
  void ReplaceIndex(const std::string& name, std::string_view contents) const;
  void RemoveShardsBut(const std::vector<ShardInfo>& kept) const;

 private:
  // Those of the saves that rowmill has made or begun here.
  std::set<uint64_t> OwnGenerations() const;
  void VerifyLock() const;

  io::FileSystem& files_;
  std::string path_;
  std::unique_ptr<io::FileSystem::Lock> lock_;
};

// Where the folder's index is, or would be. New files get its permissions, so that a private model
// stays private.
std::string IndexPathIn(io::FileSystem& files, const std::string& folder);

}  // namespace rowmill::checkpoint
