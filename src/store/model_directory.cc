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

SavedTables ModelDirectory::NodeVectors(const Manifest& manifest) const {
  const GraphModel& model = manifest.graph.value();
  if (model.layers.empty()) return Tables(manifest);
  if (!manifest.embeddings) {
    throw InputError(
        "{}: a network's embeddings are saved when its training ends. Until then, use: rowmill "
        "graph predict --embeddings",
        path());
  }
  return {path(), {model.EmbeddingTable()}, *manifest.embeddings};
}

void ModelDirectory::Commit(const Manifest& manifest) {
  std::vector<ShardInfo> kept = manifest.snapshot.shards;
  for (const std::optional<Snapshot>& other : {manifest.best, manifest.embeddings}) {
    if (other) kept.insert(kept.end(), other->shards.begin(), other->shards.end());
  }
  Replace(kManifest, manifest.Serialise(), kept);
}

}  // namespace rowmill
