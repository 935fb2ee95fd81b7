#include "store/model_directory.h"

#include <utility>
#include <vector>

#include "base/error.h"

namespace rowmill {

bool ModelDirectory::HasModel() const { return files().Open(ManifestPath()) != nullptr; }

Manifest ModelDirectory::ReadManifest() const {
  const std::unique_ptr<ReadableFile> file = files().Open(ManifestPath());
  if (file == nullptr)
    throw InputError("{}: there is no model here: it has no manifest.json", path());
  return Manifest::Parse(ReadAll(*file), ManifestPath());
}

Manifest ModelDirectory::Open(FunctionRef<void(const Manifest&)> load) const {
  constexpr int kAttempts = 100;
  Manifest manifest = ReadManifest();
  for (int attempt = 1;; ++attempt) {
    try {
      load(manifest);
      return manifest;
    } catch (const MissingShard&) {
      Manifest newer = ReadManifest();
      if (attempt == kAttempts || newer.snapshot.ToJson() == manifest.snapshot.ToJson()) throw;
      manifest = std::move(newer);
    }
  }
}

void ModelDirectory::Commit(const Manifest& manifest) {
  std::vector<ShardInfo> kept = manifest.snapshot.shards;
  if (manifest.best)
    kept.insert(kept.end(), manifest.best->shards.begin(), manifest.best->shards.end());
  Replace(kManifest, manifest.Serialise(), kept);
}

}  // namespace rowmill
