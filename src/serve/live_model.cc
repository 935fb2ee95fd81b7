#include "serve/live_model.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/log.h"
#include "base/os/clock.h"

namespace rowmill::serve {

// The text is read before the model, so a save in between is seen as a change.
LiveModel::LiveModel(const checkpoint::ModelDirectory& directory, int threads)
    : directory_(directory), threads_(threads), loaded_text_(ManifestText()) {
  directory_.Open([&](const checkpoint::Manifest& manifest) { Load(manifest, threads); });
}

LiveModel::Lease LiveModel::Use() const {
  const std::lock_guard passing(turnstile_);
  return {std::shared_lock(in_use_), *this};
}

const ServedModel& LiveModel::Lease::model() const {
  if (live.model_ == nullptr) throw InputError("the model is a recommender. Ask /v1/recommend");
  return *live.model_;
}

const ServedRecommender& LiveModel::Lease::recommender() const {
  if (live.recommender_ == nullptr) throw InputError("this is a click model. Ask /v1/predict");
  return *live.recommender_;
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
    throw InputError(
        "{}: this is a graph model, and serve takes click models and recommenders. Use rowmill "
        "export",
        directory_.path());
  }
  const bool may_catch_up = model_ != nullptr && manifest.is_of_clicks();
  if (const auto deltas = may_catch_up ? model_->DeltasTo(manifest) : std::nullopt) {
    // This verifies the files, so only a failing machine can stop the change halfway.
    const checkpoint::SnapshotReader reader(directory_.files(),
                                            {directory_.path(), manifest.tables, *deltas});
    return ChangeExclusively([&] { model_->CatchUp(manifest, reader); });
  }
  std::unique_ptr<ServedModel> model;
  std::unique_ptr<ServedRecommender> recommender;
  if (manifest.recommender) {
    ThreadPool loaders(threads);
    recommender = std::make_unique<ServedRecommender>(directory_, manifest, loaders,
                                                      std::max(1, threads_ / 2));
  } else {
    model = std::make_unique<ServedModel>(directory_, manifest, threads);
  }
  ChangeExclusively([&] {
    model_.swap(model);
    recommender_.swap(recommender);
  });
}

void LiveModel::ChangeExclusively(FunctionRef<void()> change) {
  const std::lock_guard closing(turnstile_);
  const std::lock_guard alone(in_use_);
  change();
  const checkpoint::Manifest& manifest =
      model_ != nullptr ? model_->manifest() : recommender_->stored().manifest();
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
