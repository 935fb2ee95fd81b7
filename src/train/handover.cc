#include "train/handover.h"

#include <nlohmann/json.hpp>

#include <tuple>

#include "base/wire/wire.h"
#include "train/train_options.h"
#include "train/train_state.h"

namespace rowmill::train {
namespace {

// The one process that saves, whatever other workers there are.
class Saver final : public store::Worker {
 public:
  explicit Saver(store::TableStore& store) : tables_(*this, store) {}

  store::ModelTables& tables() override { return tables_; }
  std::vector<store::TaskReport> Tasks(store::TaskReport mine) override { return {mine}; }

 private:
  store::ModelTables tables_;
};

// It never falls in the course of a run.
auto ProgressOf(const TrainState& state) {
  return std::tuple(state.steps, state.history.size(), state.phase, state.concluded,
                    state.finished);
}

std::optional<checkpoint::Manifest> LastCheckpoint(const checkpoint::Manifest& run,
                                                   const checkpoint::ModelDirectory& out) {
  for (const std::optional<checkpoint::Manifest>& saved : {out.Unfinished(), out.ModelInUse()}) {
    if (saved && saved->run.number == run.run.number &&
        saved->training["job"] == run.training["job"])
      return saved;
  }
  return std::nullopt;
}

// The workers may have gone between a step and the sweep that it calls for. One that they have made
// finds nothing more to evict.
void SweepIfDue(const checkpoint::Manifest& manifest, uint64_t step, store::ModelTables& tables) {
  StorageOptions storage;
  FillUnset(storage.List(), manifest.options);
  const table::Eviction eviction = storage.Complete().eviction;
  if (eviction.IsDue(step, tables.status().rows_to_budget())) tables.Evict(eviction);
}

}  // namespace

void RunNote::Post(store::Handover& handover) const { handover.Post(Flatten(ToMessage(*this))); }

std::optional<HandedOver> SaveHandedOver(store::Handover& handover,
                                         checkpoint::ModelDirectory& out) {
  const store::RunRecord record = handover.Collect();
  if (record.note.empty()) return std::nullopt;
  Reader reader(Unflatten(record.note));
  const auto note = Decode<RunNote>(reader);
  checkpoint::Manifest manifest = checkpoint::Manifest::Parse(note.manifest, out.path());
  TrainState state = TrainState::FromJson(manifest.training);
  for (const store::StepStats& stats : record.steps) state.CountStep(stats);
  HandedOver result{.resumed_from_step = note.resumed_from_step,
                    .step = note.step + record.steps.size()};
  if (state.steps == 0) return std::nullopt;

  out.LockForWriting();
  const std::optional<checkpoint::Manifest> last = LastCheckpoint(manifest, out);
  if (last) {
    const auto progress = ProgressOf(TrainState::FromJson(last->training));
    if (progress == ProgressOf(state)) result.snapshot = last->snapshot;
    if (progress >= ProgressOf(state)) return result;
  }

  Saver saver(handover.store());
  store::ModelTables& tables = saver.tables();
  tables.Adopt(manifest.tables, record.status);
  if (!record.steps.empty()) SweepIfDue(manifest, result.step, tables);
  const checkpoint::Snapshot before = last ? last->snapshot : checkpoint::Snapshot();
  checkpoint::SaveRequest request{.folder = out.path(), .tracks_changes = note.most_deltas != 0};
  if (before.HasRoomForDelta(note.most_deltas)) request.after = before.LastChecksums();
  result.snapshot = manifest.snapshot =
      tables.Save(before, result.step, request, out.NewGeneration());
  manifest.training = state.ToJson();
  tables.AwaitSave();
  out.Commit(manifest);
  return result;
}

std::string SaveBeforeStopping(store::Handover& handover, io::FileSystem& files,
                               const std::string& folder) {
  checkpoint::ModelDirectory out(files, folder);
  const std::optional<HandedOver> run = SaveHandedOver(handover, out);
  if (!run) return "";
  return fmt::format(". Step {} is saved in {}; add --resume to go on", run->step, folder);
}

}  // namespace rowmill::train
