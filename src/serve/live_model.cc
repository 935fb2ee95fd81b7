#include "serve/live_model.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/log.h"
#include "base/os/clock.h"

namespace rowmill::serve {

// The text is read before the model, so a save in between is seen as a change.
LiveModel::LiveModel(const checkpoint::ModelDirectory& directory, int threads,
                     GraphLoader load_graph)
    : directory_(directory),
      threads_(threads),
      load_graph_(std::move(load_graph)),
      loaded_text_(ManifestText()) {
  directory_.Open([&](const checkpoint::Manifest& manifest) { Load(manifest, threads); });
}

LiveModel::Lease LiveModel::Use() const {
  const std::lock_guard passing(turnstile_);
  return {std::shared_lock(in_use_), model_.get(), recommender_.get(), graph_.get()};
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
  if (manifest.graph.has_value() != bool(load_graph_)) {
    throw InputError("{}: {}", directory_.path(),
                     manifest.graph ? "this is a graph model, so give its graph in --edges"
                                    : "--edges is for a graph model, and this is none");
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
  std::unique_ptr<ServedGraph> graph;
  if (manifest.graph) {
    graph = std::make_unique<ServedGraph>(directory_, manifest, load_graph_, threads_);
  } else if (manifest.recommender) {
    ThreadPool loaders(threads);
    recommender = std::make_unique<ServedRecommender>(directory_, manifest, loaders,
                                                      std::max(1, threads_ / 2));
  } else {
    model = std::make_unique<ServedModel>(directory_, manifest, threads);
  }
  ChangeExclusively([&] {
    model_.swap(model);
    recommender_.swap(recommender);
    graph_.swap(graph);
  });
}

void LiveModel::ChangeExclusively(FunctionRef<void()> change) {
  const std::lock_guard closing(turnstile_);
  const std::lock_guard alone(in_use_);
  change();
  const checkpoint::Manifest& manifest = model_ != nullptr   ? model_->manifest()
                                         : graph_ != nullptr ? graph_->manifest()
                                                             : recommender_->stored().manifest();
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
