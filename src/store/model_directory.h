#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "base/file_system.h"
#include "base/function_ref.h"
#include "store/manifest.h"
#include "store/snapshot_reader.h"

namespace rowmill {

// A manifest beside immutable shard files. A save writes new shards and takes effect when the
// manifest is replaced, so the folder always holds one whole model or none.
class ModelDirectory {
 public:
  ModelDirectory(FileSystem& files, std::string path) : files_(files), path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  FileSystem& files() const { return files_; }

  bool HasModel() const;
  // Throws an InputError if there is none.
  Manifest ReadManifest() const;
  // Calls `load` with the manifest, and again with a newer one if it throws MissingShard because
  // training has saved in the meantime.
  Manifest Open(FunctionRef<void(const Manifest&)> load) const;
  SavedTables Tables(const Manifest& manifest) const {
    return {path_, manifest.tables, manifest.snapshot};
  }

  // Makes the folder if need be, and keeps other writers out for as long as this object lives.
  void LockForWriting();
  // For the next save's files.
  uint64_t NewGeneration() const;
  // Replaces the manifest, then removes the shards that it does not name.
  void Commit(const Manifest& manifest);

 private:
  std::string ManifestPath() const { return JoinPath(path_, "manifest.json"); }

  FileSystem& files_;
  std::string path_;
  std::unique_ptr<FileSystem::Lock> lock_;
};

}  // namespace rowmill
