#include "train/run_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "kernels/isa.h"

namespace rowmill::train {
namespace {

bool IsKindFlag(std::string_view name) {
  return name == "numeric" || name == "categorical" || name == "list" || name == "ignore";
}

// Takes the saved value of each option, and refuses one that the user has set to another.
void Adopt(const OptionList& options, const Json& saved, const std::string& folder,
           std::string_view way_out) {
  const Json given = ToJson(options);
  for (const auto& [name, value] : given.items()) {
    if (saved.contains(name) && saved[name] == value) continue;
    // These lists grow as the model gains columns, and a command need not repeat all of them.
    const auto is_saved = [&, &flag = name](const Json& item) {
      return std::ranges::count(saved[flag], item) != 0;
    };
    if (IsKindFlag(name) && saved.contains(name) && std::ranges::all_of(value, is_saved)) {
      std::ranges::find(options, name, &Option::name)->Clear();
      continue;
    }
    throw InputError("{}: the model was trained {}, but --{} is now {}. {}", folder,
                     saved.contains(name) ? fmt::format("with --{} {}", name, AsTyped(saved[name]))
                                          : "without --" + name,
                     name, AsTyped(value), way_out);
  }
  FillUnset(options, saved);
}

bool IsOwn(const std::optional<checkpoint::Manifest>& manifest, const RunOptions& options) try {
  if (options.job == 0 || !manifest) return false;
  const TrainState state = TrainState::FromJson(manifest->training);
  const bool would_be_refused = !options.overwrite && !options.resume && !options.is_in_place();
  return state.job == options.job || (would_be_refused && !state.finished && options.command != 0 &&
                                      state.command == options.command);
} catch (const InputError&) {
  return false;  // A damaged model can still be overwritten.
}

void RequireTrainable(const checkpoint::Manifest& manifest, const std::string& folder,
                      checkpoint::ModelKind kind) {
  manifest.RequireKind(kind, folder);
  if (!manifest.is_for_serving) return;
  throw InputError("{}: this is an export for serving. Train the model that it was made from",
                   folder);
}

bool IsParentOf(const checkpoint::Manifest& run, const std::optional<checkpoint::Manifest>& model) {
  return model && model->snapshot.Digest() == run.run.parent;
}

checkpoint::SavedTables FindOrigin(const checkpoint::ModelDirectory& out, const RunOptions& options,
                                   const std::string& digest,
                                   const std::vector<table::TableSpec>& tables) {
  const auto is_it = [&](const checkpoint::Manifest& model) {
    return model.snapshot.Digest() == digest &&
           std::ranges::equal(model.tables, tables, {}, &table::TableSpec::name,
                              &table::TableSpec::name);
  };
  for (const auto& [name, kept] : out.KeptCheckpoints()) {
    if (is_it(kept)) return out.Tables(kept);
  }
  const checkpoint::ModelDirectory source(out.files(), options.init_from);
  if (!options.init_from.empty() && source.HasModel()) {
    if (const checkpoint::Manifest model = source.ReadManifest(); is_it(model))
      return source.Tables(model);
  }
  throw InputError(
      "{}: each epoch starts from the rows of the model that this run began with, and that is no "
      "longer at hand. Give it as --init-from, or leave out --resume to train on from here",
      out.path());
}

}  // namespace

std::optional<checkpoint::Manifest> FindCheckpoint(
    const RunOptions& options, const checkpoint::ModelDirectory& out,
    const std::function<bool(const TrainState&)>& has_same_input) {
  std::optional<checkpoint::Manifest> in_use = out.ModelInUse();
  std::optional<checkpoint::Manifest> unfinished = out.Unfinished();
  // An update cannot be resumed if its model has since been rolled back or replaced.
  if (unfinished && unfinished->run.in_place && !IsParentOf(*unfinished, in_use) &&
      !(in_use && in_use->run.number == unfinished->run.number && !in_use->is_finished())) {
    unfinished.reset();
  }
  if (IsOwn(unfinished, options)) return unfinished;
  if (IsOwn(in_use, options)) return in_use;
  if (!options.resume) return std::nullopt;
  if (!in_use && out.HasModel()) out.ReadManifest();  // For what is wrong with it.

  const auto fits = [&](const std::optional<checkpoint::Manifest>& manifest) {
    return manifest &&
           (!has_same_input || has_same_input(TrainState::FromJson(manifest->training)));
  };
  if (fits(unfinished) && (unfinished.value().run.in_place || !options.is_in_place()))
    return unfinished;
  if (fits(in_use)) return in_use;
  if (options.is_in_place()) return std::nullopt;
  return unfinished ? unfinished : in_use;  // The caller will refuse its input.
}

std::optional<checkpoint::Manifest> FindEarlierModel(const RunOptions& options,
                                                     const checkpoint::ModelDirectory& out) {
  std::optional<checkpoint::Manifest> own = FindCheckpoint(options, out);
  if (own) own->RequireKind(options.kind(), out.path());
  if (own || options.init_from.empty()) return own;
  return checkpoint::ModelDirectory(out.files(), options.init_from).ReadManifest(options.kind());
}

void RequireRoom(const RunOptions& options, const checkpoint::ModelDirectory& out) {
  out.RequireWritable();
  if (!(out.HasModel() || out.Unfinished()) || options.overwrite || options.resume ||
      options.is_in_place() || FindCheckpoint(options, out)) {
    return;
  }
  throw InputError(
      "{}: there is already a model here. Add --resume to go on with it, or --overwrite to "
      "replace it",
      out.path());
}

void RunPlan::StartFrom(const checkpoint::ModelDirectory& source, RunOptions& options) {
  manifest = source.ReadManifest();
  RequireTrainable(manifest, source.path(), options.kind());
  manifest.best = manifest.start = std::nullopt;
  const TrainState earlier = TrainState::FromJson(manifest.training);
  state.sized_options = earlier.sized_options;
  state.sized_for = earlier.sized_for;
  state.origin = manifest.snapshot.Digest();
  manifest.run = {.parent = manifest.snapshot.Digest(), .in_place = options.is_in_place()};
  saved = source.Tables(manifest);
  Json old = manifest.options;
  Adopt(options.Structural(), old, source.path(),
        "--init-from keeps a model's columns and layers, so leave the flag out");

  // The optimizers go on as they were, unless the user says otherwise. A rate suits only its own
  // rule, and a schedule only its own run.
  const auto changes = [&](const std::string& given, const char* name) {
    return !given.empty() && old[name] != given;
  };
  if (changes(options.optimizers.optimizer, "optimizer")) {
    for (const char* name : {"lr", "vector-lr", "epsilon"}) old.erase(name);
  }
  if (options.optimizers.lr) old.erase("vector-lr");
  if (changes(options.optimizers.dense_optimizer, "dense-optimizer")) old.erase("dense-lr");
  for (const char* name : {"epochs", "lr-schedule", "warmup-steps", "decay-steps"}) old.erase(name);
  FillUnset(options.Recorded(), old);
}

bool RunPlan::Outgrow(RunOptions& options, const Json& given) {
  constexpr uint64_t kGrowth = 4;
  std::erase_if(state.sized_options, [&](const std::string& name) { return given.contains(name); });
  if (state.sized_for == 0 || state.records.value_or(UINT64_MAX) < kGrowth * state.sized_for)
    return false;
  for (const Option& option : options.Recorded()) {
    if (std::ranges::count(state.sized_options, option.name) != 0) option.Clear();
  }
  state.sized_for = 0;
  state.sized_options.clear();
  return true;
}

void RunPlan::Resume(const checkpoint::ModelDirectory& out, checkpoint::Manifest checkpoint,
                     RunOptions& options) {
  resumed = true;
  manifest = std::move(checkpoint);
  RequireTrainable(manifest, out.path(), options.kind());
  saved = out.Tables(manifest);
  state = TrainState::FromJson(manifest.training);

  // More epochs continue a run of fixed length as if they had been asked for from the start.
  Json old = manifest.options;
  const auto asked = options.steps.FixedEpochs();
  const auto trained = StepOptions{.epochs = old.value("epochs", "")}.FixedEpochs();
  if (asked && trained && asked > trained) {
    old["epochs"] = options.steps.epochs;
    if (state.finished) manifest.run.parent = manifest.snapshot.Digest();
    state.concluded = state.finished = false;
  }
  Adopt(options.Recorded(), old, out.path(),
        "--resume keeps the options; to change them, use --init-from");
}

void RunPlan::ResumeOrStartFrom(const checkpoint::ModelDirectory& out, RunOptions& options,
                                uint64_t fingerprint) {
  const auto has_same_input = [&](const TrainState& run) { return run.fingerprint == fingerprint; };
  if (const auto checkpoint = FindCheckpoint(options, out, has_same_input)) {
    Resume(out, *checkpoint, options);
    RequireSameInput(has_same_input(state), out.path());
  } else if (!options.init_from.empty()) {
    StartFrom(checkpoint::ModelDirectory(out.files(), options.init_from), options);
  }
}

void RunPlan::LeaveOutOfData(const std::vector<data::InputFile>& scored, std::string_view flag,
                             std::vector<data::InputFile>& data) {
  const auto is_scored = [&](const data::InputFile& file) {
    return !file.is_pipe && std::ranges::any_of(scored, [&](const data::InputFile& other) {
      return file.bytes == other.bytes && io::IsSamePath(file.path, other.path);
    });
  };
  if (std::ranges::all_of(data, is_scored)) {
    warnings.push_back(
        fmt::format("--{} is the training data, so its scores say nothing of new data", flag));
    return;
  }
  for (const data::InputFile& file : data) {
    if (is_scored(file))
      description.push_back(fmt::format("{} is in --{}, so it is not learnt", file.name(), flag));
  }
  std::erase_if(data, is_scored);
}

void RunPlan::RequireSameInput(bool is_same, const std::string& folder) const {
  if (!is_same) {
    throw InputError(
        "{}: the input has changed since this checkpoint was made, or --stream has. To go on from "
        "it on other data, use --init-from; to start again, --overwrite",
        folder);
  }
  if (state.finished || state.isa == CurrentIsa()) return;
  log::Warning(
      "the run began with {} and goes on with {}, so its last bits may differ from an unbroken "
      "run's. --isa pins one",
      state.isa, CurrentIsa());
}

void RunPlan::Begin(RunOptions& options, uint64_t fingerprint, DescribeTables describe) {
  if (state.records && state.sized_for == 0) {
    const OptimizerOptions& given = options.optimizers;
    for (const auto& [name, is_given] : {std::pair("batch", options.steps.batch.has_value()),
                                         {"lr", given.lr.has_value()},
                                         {"vector-lr", given.vector_lr.has_value()},
                                         {"epsilon", given.epsilon.has_value()},
                                         {"dense-lr", given.dense_lr.has_value()}}) {
      if (!is_given) state.sized_options.emplace_back(name);
    }
    // These have other defaults only for a large input.
    if (!options.steps.lanes) state.sized_options.emplace_back("lanes");
    state.sized_for = *state.records;
  }
  options.steps.Complete(state.records);
  options.optimizers.Complete(options.steps.batch.value(), state.records);
  state.fingerprint = fingerprint;
  state.isa = CurrentIsa();
  table::Optimizer sparse = options.optimizers.Sparse();
  table::Optimizer dense = options.optimizers.Dense();
  sparse.schedule.earlier_steps = dense.schedule.earlier_steps = manifest.snapshot.step;
  if (options.freeze && options.pretrained.empty())
    throw InputError("--freeze is for the vectors in --pretrained");
  if (options.freeze && sparse.rule == kernels::Rule::kFtrl)
    throw InputError(
        "ftrl works out each weight afresh, so it cannot --freeze any. Choose another --optimizer");

  manifest.tables = describe(static_cast<uint64_t>(options.steps.seed.value()), sparse, dense);
  const table::Storage storage = options.storage.Complete();
  for (table::TableSpec& table : manifest.tables) {
    if (!table.is_dense()) table.storage = storage;
    if (table.optimizer.rule == kernels::Rule::kCount) table.storage.type = kernels::RowType::kFp32;
  }
  if (!options.freeze) return;
  for (const checkpoint::PretrainedVectors& vectors : pretrained) {
    table::TableSpec& frozen = manifest.tables[vectors.table];
    frozen.optimizer.vector_rate = 0;
    // Rows of which nothing learns need no state.
    if (manifest.architecture.first_order_width() == 0) frozen.optimizer = {kernels::Rule::kSgd, 0};
    // Frozen vectors could not be learnt again.
    frozen.storage.eviction = {};
  }
}

nn::Architecture RunPlan::Architecture() const {
  if (manifest.recommender) return manifest.recommender->Describe();
  return manifest.graph ? manifest.graph->architecture : manifest.architecture;
}

bool RunPlan::can_restart() const {
  if (first_step() == 0 || !resumed || state.phase == TrainState::Phase::kRefit) return true;
  if (state.phase == TrainState::Phase::kHeldOut || manifest.run.parent.empty()) return false;
  return manifest.run.in_place || manifest.start.has_value();
}

void RunPlan::PlaceIn(const checkpoint::ModelDirectory& out, const RunOptions& options) {
  if (!resumed) manifest.run.number = out.NewRunNumber();
  if (const std::optional<checkpoint::Manifest> in_use = out.ModelInUse();
      IsParentOf(manifest, in_use))
    predecessor = out.Tables(in_use.value());
  if (predecessor && predecessor->snapshot.Digest() == state.origin && options.is_in_place())
    origin = predecessor;
  // Epochs that are added to a run need the model that it began with, wherever that is by now.
  if (resumed && !state.concluded && !rewound_tables.empty() && first_step() != 0 && !origin &&
      !manifest.start && options.steps.FixedEpochs() > 1U) {
    origin = FindOrigin(out, options, state.origin, manifest.tables);
  }
  if (options.keep_checkpoints) {
    manifest.keep_checkpoints = static_cast<uint64_t>(*options.keep_checkpoints);
  } else if (const std::optional<uint64_t> setting = out.KeepSetting()) {
    manifest.keep_checkpoints = setting;
  }
}

}  // namespace rowmill::train
