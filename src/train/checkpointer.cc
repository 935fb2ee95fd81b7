#include "train/checkpointer.h"

#include <utility>

namespace rowmill::train {

Checkpointer::Checkpointer(checkpoint::ModelDirectory& out, store::Worker& worker,
                           const RunOptions& options, const checkpoint::Manifest::Run& run,
                           std::function<void(bool)> on_commit)
    : out_(out),
      worker_(worker),
      options_(options),
      is_in_place_(run.in_place),
      seconds_(options.CheckpointSeconds(run.from_pipe)),
      on_commit_(std::move(on_commit)) {}

void Checkpointer::StartFrom(checkpoint::Snapshot snapshot) { last_ = std::move(snapshot); }

uint64_t Checkpointer::most_deltas() const {
  return static_cast<uint64_t>(options_.deltas.value_or(checkpoint::kUsualMostDeltas));
}

bool Checkpointer::IsDueAfter(uint64_t step) const {
  return options_.checkpoint_every && step % static_cast<uint64_t>(*options_.checkpoint_every) == 0;
}

checkpoint::Snapshot Checkpointer::Save(uint64_t step, Kind kind) {
  CommitPending();
  const uint64_t most = most_deltas();
  checkpoint::SaveRequest request{.folder = out_.path(), .tracks_changes = most != 0};
  if ((kind == kCheckpoint || is_in_place_) && last_.HasRoomForDelta(most))
    request.after = last_.LastChecksums();
  last_ =
      worker_.tables().Save(last_, step, request, worker_.is_chief() ? out_.NewGeneration() : 0);
  saved_at_ = Now();
  return last_;
}

void Checkpointer::Commit(const checkpoint::Manifest& manifest, bool can_catch_up) {
  CommitPending();
  if (worker_.is_chief()) pending_ = manifest;
  CommitPending();
  worker_.AwaitOthers(can_catch_up);
}

void Checkpointer::CommitSoon(const checkpoint::Manifest& manifest) {
  if (worker_.is_chief()) pending_ = manifest;
}

void Checkpointer::Poll() {
  if (pending_ && worker_.tables().status().unsynced_saves == 0) CommitPending();
}

void Checkpointer::CommitPending() {
  if (!pending_) return;
  const checkpoint::Manifest manifest = std::exchange(pending_, std::nullopt).value();
  worker_.tables().AwaitSave();
  on_commit_(out_.Commit(manifest));
}

void Checkpointer::Withhold(const checkpoint::Manifest& manifest) {
  CommitPending();
  if (worker_.is_chief()) {
    worker_.tables().AwaitSave();
    out_.Withhold(manifest);
    on_commit_(false);
  }
  worker_.AwaitOthers(false);
}

}  // namespace rowmill::train
