#pragma once

#include <string>

#include "base/function_ref.h"
#include "store/manifest.h"
#include "store/save_folder.h"
#include "store/snapshot_reader.h"

namespace rowmill {

// A model, or a checkpoint of one: shard files and manifest.json.
class ModelDirectory : public SaveFolder {
 public:
  using SaveFolder::SaveFolder;

  bool HasModel() const;
  // Throws an InputError if there is none.
  Manifest ReadManifest() const;
  // Calls `load` with the manifest, and again with a newer one if it throws MissingShard because
  // training has saved in the meantime.
  Manifest Open(FunctionRef<void(const Manifest&)> load) const;
  SavedTables Tables(const Manifest& manifest) const {
    return {path(), manifest.tables, manifest.snapshot};
  }

  // Of a graph model. Table 0 has a vector for each node. Throws an InputError if there are none
  // yet.
  SavedTables NodeVectors(const Manifest& manifest) const;

  void Commit(const Manifest& manifest);

 private:
  static constexpr const char* kManifest = "manifest.json";

  std::string ManifestPath() const { return JoinPath(path(), kManifest); }
};

}  // namespace rowmill
