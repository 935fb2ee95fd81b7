#include "store/model_directory.h"

#include <algorithm>

#include "base/error.h"

namespace rowmill {

bool ModelDirectory::HasModel() const { return files_.Open(ManifestPath()) != nullptr; }

Manifest ModelDirectory::ReadManifest() const {
  const std::unique_ptr<ReadableFile> file = files_.Open(ManifestPath());
  if (file == nullptr)
    throw InputError("{}: there is no model here: it has no manifest.json", path_);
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

void ModelDirectory::LockForWriting() {
  files_.MakeFolders(path_);
  lock_ = files_.TryLock(path_);
  if (lock_ == nullptr)
    throw InputError("{}: another rowmill process is training into this folder", path_);
  // Find out now, and not after the training, if the folder cannot be written.
  const std::string probe = ManifestPath() + ".partial";
  files_.Create(probe);
  files_.Remove(probe);
}

uint64_t ModelDirectory::NewGeneration() const {
  uint64_t last = 0;
  for (const std::string& name : files_.List(path_)) last = std::max(last, GenerationOf(name));
  return last + 1;
}

void ModelDirectory::Commit(const Manifest& manifest) {
  files_.WriteAtomically(ManifestPath(), manifest.Serialise());
  for (const std::string& name : files_.List(path_)) {
    const auto names = [&](const Snapshot& snapshot) {
      return std::ranges::count(snapshot.shards, name, &ShardInfo::file) != 0;
    };
    if (GenerationOf(name) != 0 && !names(manifest.snapshot) &&
        !(manifest.best && names(*manifest.best))) {
      files_.Remove(JoinPath(path_, name));
    }
  }
}

}  // namespace rowmill
