#include "serve/live_model.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/log.h"
#include "base/os/clock.h"

namespace rowmill::serve {

// The text is read before the model, so a save in between is seen as a change.
LiveModel::LiveModel(const checkpoint::ModelDirectory& directory, int threads)
    : directory_(directory), loaded_text_(ManifestText()) {
  directory_.Open([&](const checkpoint::Manifest& manifest) { Load(manifest, threads); });
}

LiveModel::Lease LiveModel::Use() const {
  const std::lock_guard passing(turnstile_);
  return {std::shared_lock(in_use_), *model_};
}

LiveModel::Checkpoint LiveModel::checkpoint() const {
  const std::lock_guard lock(checkpoint_mutex_);
  return checkpoint_;
}

void LiveModel::Refresh() {
  if (directory_.is_kept_checkpoint()) return;
  const double start = Now();
  std::string text;
  try {
    text = ManifestText();
    if (text == loaded_text_ || (text == failed_text_ && start < retry_at_)) return;
    // Loading takes one thread, and leaves the other cores to the requests.
    directory_.Open([&](const checkpoint::Manifest& manifest) { Load(manifest, 1); });
    log::Info("serving step {}, digest {}", checkpoint_.step, checkpoint_.digest);
    loaded_text_ = std::move(text);
    last_fault_.clear();
    ++reloads_;
  } catch (const std::exception& error) {
    // A later try succeeds if the folder was being copied. The pause keeps the tries at a damaged
    // one from taking a whole core.
    failed_text_ = std::move(text);
    retry_at_ = Now() + std::max(1.0, 10 * (Now() - start));
    ++failed_reloads_;
    if (std::exchange(last_fault_, error.what()) != error.what())
      log::Warning("still serving step {}: {}", checkpoint_.step, error.what());
  }
}

void LiveModel::Load(const checkpoint::Manifest& manifest, int threads) {
  if (manifest.graph) {
    throw InputError("{}: this is a graph model, and serve takes click models. Use rowmill export",
                     directory_.path());
  }
  if (const auto deltas = model_ != nullptr ? model_->DeltasTo(manifest) : std::nullopt) {
    // This verifies the files, so only a failing machine can stop the change halfway.
    const checkpoint::SnapshotReader reader(directory_.files(),
                                            {directory_.path(), manifest.tables, *deltas});
    return ChangeExclusively([&] { model_->CatchUp(manifest, reader); });
  }
  auto other = std::make_unique<ServedModel>(directory_, manifest, threads);
  ChangeExclusively([&] { model_.swap(other); });
}

void LiveModel::ChangeExclusively(FunctionRef<void()> change) {
  const std::lock_guard closing(turnstile_);
  const std::lock_guard alone(in_use_);
  change();
  const checkpoint::Manifest& manifest = model_->manifest();
  const std::lock_guard lock(checkpoint_mutex_);
  checkpoint_ = {.step = manifest.snapshot.step,
                 .digest = manifest.snapshot.Digest(),
                 .rows = manifest.Rows()};
}

std::string LiveModel::ManifestText() const {
  const auto file = directory_.files().Open(io::JoinPath(directory_.path(), "manifest.json"));
  return file != nullptr ? io::ReadAll(*file) : "";
}

}  // namespace rowmill::serve
