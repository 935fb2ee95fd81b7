#include "checkpoint/model_directory.h"

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "table/spill/memory_guard.h"

namespace rowmill::checkpoint {
namespace {

namespace fs = std::filesystem;

std::string FolderOf(const std::string& path) {
  if (io::IsUrl(path)) return path.substr(0, path.rfind('/'));
  return (fs::path(".") / path).parent_path().lexically_normal();
}

void AddShards(const Manifest& manifest, std::vector<ShardInfo>& shards) {
  std::ranges::move(manifest.Shards(), std::back_inserter(shards));
}

bool HaveSameWeights(const Manifest& a, const Manifest& b) {
  return a.snapshot.step == b.snapshot.step && a.snapshot.Digest() == b.snapshot.Digest();
}

// Unless the user has chosen, the model that a run began with is kept while the run lasts, and
// afterwards too if it was updated in place. --overwrite has asked for it to go.
size_t EarlierToKeep(const Manifest& next) {
  if (next.keep_checkpoints) return *next.keep_checkpoints - 1;
  return next.run.in_place || !next.is_finished() ? 1 : 0;
}

}  // namespace

ModelDirectory::ModelDirectory(io::FileSystem& files, const std::string& path)
    : SaveFolder(files, IsKeptCheckpoint(path) ? FolderOf(path) : path) {
  if (IsKeptCheckpoint(path)) manifest_ = fs::path(path).filename();
}

bool ModelDirectory::IsKeptCheckpoint(const std::string& path) {
  const std::string name = fs::path(path).filename();
  return name == kUnfinished || (name.starts_with("checkpoint-") && name.ends_with(".json"));
}

Manifest ModelDirectory::Read(const std::string& name) const {
  const std::string file_path = io::JoinPath(path(), name);
  const std::unique_ptr<io::ReadableFile> file = files().Open(file_path);
  if (file == nullptr) throw InputError("{}: there is no model here: it has no {}", path(), name);
  return Manifest::Parse(io::ReadAll(*file), file_path);
}

std::optional<Manifest> ModelDirectory::TryRead(const std::string& name) const try {
  return Read(name);
} catch (const InputError&) {
  return std::nullopt;
}

Manifest ModelDirectory::Open(FunctionRef<void(const Manifest&)> load) const {
  constexpr int kAttempts = 100;
  Manifest manifest = ReadManifest();
  for (int attempt = 1;; ++attempt) {
    try {
      load(manifest);
      break;
    } catch (const MissingShard&) {
      Manifest newer = ReadManifest();
      if (attempt == kAttempts || newer.snapshot.ToJson() == manifest.snapshot.ToJson()) throw;
      manifest = std::move(newer);
    }
  }
  if (!manifest.is_usable()) {
    log::Warning("{}: this model is unfinished. It is the checkpoint of step {} of its training",
                 path(), FormatCount(manifest.snapshot.step));
  }
  return manifest;
}

Manifest ModelDirectory::ReadManifest(ModelKind kind) const {
  Manifest manifest = ReadManifest();
  manifest.RequireKind(kind, path());
  return manifest;
}

std::vector<table::Table> ModelDirectory::LoadWeights(const Manifest& manifest,
                                                      ThreadPool& pool) const {
  const std::vector<table::TableSpec> specs = table::WithoutState(manifest.tables);
  std::vector<table::Table> tables(specs.begin(), specs.end());
  const SnapshotReader reader(files(), Tables(manifest));
  table::MemoryGuard guard;
  pool.ForEach("load table", tables.size(), [&](size_t table) {
    tables[table].set_step(manifest.snapshot.step);
    reader.Load(table, tables[table], [&] { guard.RequireRoom({}); });
  });
  return tables;
}

SavedTables ModelDirectory::NodeVectors(const Manifest& manifest) const {
  const models::GraphModel& model = manifest.graph.value();
  if (model.layers.empty()) return Tables(manifest);
  if (!manifest.embeddings) {
    throw InputError(
        "{}: a network's embeddings are saved when its training ends. Until then, use: rowmill "
        "graph predict --embeddings",
        path());
  }
  return {.folder = path(), .specs = {model.EmbeddingTable()}, .snapshot = *manifest.embeddings};
}

void ModelDirectory::Verify(const Manifest& manifest) const {
  std::vector<SavedTables> all = {Tables(manifest)};
  if (manifest.embeddings) all.push_back(NodeVectors(manifest));
  if (manifest.catalogue) all.push_back({.folder = path(), .snapshot = *manifest.catalogue});
  for (const std::optional<Snapshot>& other : {manifest.best, manifest.start}) {
    if (other) all.push_back({.folder = path(), .specs = manifest.tables, .snapshot = *other});
  }
  for (const SavedTables& saved : all) const SnapshotReader verified(files(), saved);
}

std::vector<ModelDirectory::Kept> ModelDirectory::KeptCheckpoints() const {
  std::vector<Kept> kept;
  for (const std::string& name : files().List(path())) {
    if (!IsKeptCheckpoint(name) || name == kUnfinished) continue;
    if (std::optional<Manifest> manifest = TryRead(name))
      kept.push_back({name, std::move(*manifest)});
  }
  std::ranges::sort(kept, std::greater<>(), [](const Kept& each) { return each.manifest.Order(); });
  return kept;
}

std::vector<ModelDirectory::Kept> ModelDirectory::KeptByPreference() const {
  std::vector<Kept> all = KeptCheckpoints();
  std::stable_partition(all.begin(), all.end(),
                        [](const Kept& kept) { return kept.manifest.is_usable(); });
  return all;
}

uint64_t ModelDirectory::NewRunNumber() const {
  uint64_t last = 0;
  for (const std::optional<Manifest>& manifest : {ModelInUse(), Unfinished()})
    last = std::max(last, manifest ? manifest->run.number : 0);
  for (const Kept& kept : KeptCheckpoints()) last = std::max(last, kept.manifest.run.number);
  return last + 1;
}

std::optional<uint64_t> ModelDirectory::KeepSetting() const {
  std::optional<Manifest> latest = Unfinished();
  if (!latest) latest = ModelInUse();
  if (!latest) return std::nullopt;
  if (latest->format_version > 1) return latest->keep_checkpoints;
  // Format 1 has no such setting. Its folders keep as many as they have.
  const size_t kept = KeptCheckpoints().size();
  return kept == 0 ? std::nullopt : std::optional(kept + 1);
}

void ModelDirectory::RequireWritable() const {
  RequireOwnIndex(kManifest);
  RequireOwnIndex(kUnfinished);
  // A commit would remove their shards.
  if (!HasModel() && HasOwnIndex(kTableIndex))
    throw InputError("{}: this folder holds saved tables. Choose another", path());
}

void ModelDirectory::LockForWriting() {
  ROWMILL_CHECK(!is_kept_checkpoint());
  SaveFolder::LockForWriting();
  RequireWritable();
}

bool ModelDirectory::Commit(const Manifest& manifest) {
  const std::optional<Manifest> in_use = ModelInUse();
  const bool replaces = manifest.is_usable() || !in_use ||
                        (!in_use->is_usable() && in_use->run.number == manifest.run.number);
  Replace(replaces ? kManifest : kUnfinished, manifest, EarlierToKeep(manifest));
  return replaces;
}

void ModelDirectory::Withhold(Manifest manifest) {
  manifest.run.from_pipe = false;  // So that it is never taken for a model that was in use.
  Replace(kUnfinished, manifest, EarlierToKeep(manifest));
}

void ModelDirectory::CommitCompacted(const Manifest& manifest) {
  Manifest compacted = manifest;
  compacted.keep_checkpoints = KeepSetting();
  ReplaceIndex(kManifest, compacted.Serialise());
  Prune(compacted.keep_checkpoints.value_or(1) - 1);
}

void ModelDirectory::Replace(const std::string& name, const Manifest& next, size_t earlier) {
  const std::optional<Manifest> replaced = name == kManifest ? ModelInUse() : std::nullopt;
  const std::optional<Manifest> unfinished = Unfinished();
  const auto is_own = [&](const Manifest& other) { return other.run.number == next.run.number; };
  // A run keeps its own checkpoints only if it is asked to, and never those of a run that failed.
  const bool keeps_own = next.keep_checkpoints.has_value();
  if (earlier != 0 && replaced && (keeps_own || !is_own(*replaced)) &&
      !HaveSameWeights(*replaced, next)) {
    Keep(*replaced);
  }
  if (earlier != 0 && unfinished && keeps_own && is_own(*unfinished) &&
      !HaveSameWeights(*unfinished, next)) {
    Keep(*unfinished);
  }

  // Models that were rolled back are removed, so that a later rollback returns to the replaced one.
  if (replaced && !is_own(*replaced)) {
    for (const Kept& kept : KeptCheckpoints()) {
      if (kept.manifest.Order() > replaced->Order() && !is_own(kept.manifest))
        files().Remove(io::JoinPath(path(), kept.name));
    }
  }
  ReplaceIndex(name, next.Serialise());
  if (name == kManifest && unfinished) files().Remove(io::JoinPath(path(), kUnfinished));
  Prune(earlier);
}

void ModelDirectory::Keep(const Manifest& manifest) const {
  const std::string stem = fmt::format("checkpoint-{:09}", manifest.snapshot.step);
  std::string name = stem + ".json";
  // Runs that each start afresh may end at one step.
  for (int twin = 2; Has(name); ++twin) {
    const std::optional<Manifest> there = TryRead(name);
    if (there && HaveSameWeights(*there, manifest)) break;
    name = fmt::format("{}-{}.json", stem, twin);
  }
  ReplaceIndex(name, manifest.Serialise());
}

// A manifest is removed before its files are, so a crash leaves none that cannot be opened.
void ModelDirectory::Prune(size_t earlier) const {
  const std::optional<Manifest> in_use = ModelInUse();
  // Without knowing what the model in use needs, no shard is safe to remove.
  if (!in_use && HasModel()) return;
  std::vector<ShardInfo> shards;
  if (in_use) AddShards(*in_use, shards);
  if (const std::optional<Manifest> unfinished = Unfinished()) AddShards(*unfinished, shards);

  // The checkpoints of one long run must not push out the models that a rollback needs.
  for (const Kept& kept : KeptByPreference()) {
    if (earlier == 0 || (in_use && kept.manifest.Order() == in_use->Order())) {
      files().Remove(io::JoinPath(path(), kept.name));
    } else {
      AddShards(kept.manifest, shards);
      --earlier;
    }
  }
  RemoveShardsBut(shards);
}

Manifest ModelDirectory::RollBack(std::optional<uint64_t> step) {
  if (!HasModel()) ReadManifest();  // So that a wrong path makes no folder.
  LockForWriting();
  // The model in use may be damaged. That does not stop a rollback.
  const std::optional<Manifest> in_use = ModelInUse();
  const std::vector<Kept> all = KeptByPreference();
  const auto found = std::ranges::find_if(all, [&](const Kept& kept) {
    return step ? kept.manifest.snapshot.step == *step
                : !in_use || kept.manifest.Order() < in_use->Order();
  });
  if (found == all.end()) {
    if (in_use && step == in_use->snapshot.step) return *in_use;
    std::vector<std::string> steps;
    steps.reserve(all.size());
    for (const Kept& kept : all) steps.push_back(std::to_string(kept.manifest.snapshot.step));
    throw InputError("{}: no {} is kept here. {}", path(),
                     step ? fmt::format("model of step {}", *step) : "earlier model",
                     all.empty() ? "To keep more in future, train with --keep-checkpoints"
                                 : "--to can be one of " + Join(steps, ", "));
  }

  Manifest target = found->manifest;
  Verify(target);
  target.keep_checkpoints = KeepSetting();
  if (in_use) Keep(*in_use);
  ReplaceIndex(kManifest, target.Serialise());
  Prune(SIZE_MAX);
  return target;
}

}  // namespace rowmill::checkpoint
