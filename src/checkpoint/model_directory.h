// Reads and replaces the models in a folder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "checkpoint/manifest.h"
#include "checkpoint/save_folder.h"
#include "checkpoint/snapshot_reader.h"

namespace rowmill::checkpoint {

// A model's folder: shard files, and manifests that share them.
//
//   manifest.json       the model in use
//   unfinished.json     the checkpoint of a run that will replace it when it has finished
//   checkpoint-N.json   earlier models and checkpoints that are kept
//
// Each change takes effect by writing one of those atomically.
class ModelDirectory : public SaveFolder {
 public:
  struct Kept {
    std::string name;
    Manifest manifest;
  };

  // `path` is the folder, or one of the other manifests in it.
  ModelDirectory(io::FileSystem& files, const std::string& path);
  static bool IsKeptCheckpoint(const std::string& path);

  // These read the model that `path` names.

  bool is_kept_checkpoint() const { return manifest_ != kManifest; }
  bool HasModel() const { return Has(manifest_); }
  // Throws an InputError if there is none.
  Manifest ReadManifest() const { return Read(manifest_); }
  // The same, but also if it is of another kind.
  Manifest ReadManifest(ModelKind kind) const;
  // Calls `load` with the manifest, and again with a newer one if it throws MissingShard because
  // training has saved in the meantime. Warns if the model is unfinished.
  Manifest Open(FunctionRef<void(const Manifest&)> load) const;
  SavedTables Tables(const Manifest& manifest) const {
    return {.folder = path(), .specs = manifest.tables, .snapshot = manifest.snapshot};
  }
  // All the tables, without their optimizers' state. Throws MissingShard if they have been
  // replaced.
  std::vector<table::Table> LoadWeights(const Manifest& manifest, ThreadPool& pool) const;
  // Of a graph model. Table 0 has a vector for each node. Throws an InputError if there are none
  // yet.
  SavedTables NodeVectors(const Manifest& manifest) const;
  // Throws an InputError unless all the manifest's shards are there and whole.
  void Verify(const Manifest& manifest) const;

  // These read the folder, and pass over manifests that are damaged.

  std::optional<Manifest> ModelInUse() const { return TryRead(kManifest); }
  std::optional<Manifest> Unfinished() const { return TryRead(kUnfinished); }
  // Newest first.
  std::vector<Kept> KeptCheckpoints() const;
  // For Manifest::Run::number.
  uint64_t NewRunNumber() const;
  // The --keep-checkpoints that the folder was last given.
  std::optional<uint64_t> KeepSetting() const;

  // These change it.

  // Throws an InputError if a save would replace someone else's file, or saved tables.
  void RequireWritable() const;
  void LockForWriting();
  // Puts the manifest in use if it is usable, or if nothing else is. Otherwise it becomes the
  // unfinished checkpoint. Returns whether it is in use.
  bool Commit(const Manifest& manifest);
  // Makes it the unfinished checkpoint, whatever it is.
  void Withhold(Manifest manifest);
  // For the model in use, written anew. Earlier ones stay only if --keep-checkpoints asks for them.
  void CommitCompacted(const Manifest& manifest);
  // Puts the previous kept model in use, or the one of `step`, and returns it. The model that it
  // replaces is kept until a run next replaces the model.
  Manifest RollBack(std::optional<uint64_t> step);

 private:
  static constexpr const char* kUnfinished = "unfinished.json";

  Manifest Read(const std::string& name) const;
  std::optional<Manifest> TryRead(const std::string& name) const;
  // Usable models come first, and then checkpoints. Within each kind the newest is first.
  std::vector<Kept> KeptByPreference() const;
  void Replace(const std::string& name, const Manifest& next, size_t earlier);
  void Keep(const Manifest& manifest) const;
  // Leaves `earlier` kept checkpoints, and the shards that some manifest names.
  void Prune(size_t earlier) const;

  std::string manifest_ = kManifest;
};

}  // namespace rowmill::checkpoint
