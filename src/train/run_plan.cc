#include "train/run_plan.h"

#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/text.h"
#include "data/carried.h"
#include "data/column_checks.h"
#include "data/detect.h"
#include "data/encoder.h"
#include "kernels/isa.h"

namespace rowmill {
namespace {

// Takes the saved value of each option, and refuses one that the user has set to another.
void Adopt(const OptionList& options, const Json& saved, const std::string& folder,
           std::string_view way_out) {
  const Json given = ToJson(options);
  for (const auto& [name, value] : given.items()) {
    if (saved.contains(name) && saved[name] == value) continue;
    throw InputError("{}: the model was trained {}, but --{} is now {}. {}", folder,
                     saved.contains(name) ? fmt::format("with --{} {}", name, AsTyped(saved[name]))
                                          : "without --" + name,
                     name, AsTyped(value), way_out);
  }
  FillUnset(options, saved);
}

// Completes the options and makes the tables, once the schema and the architecture are known.
void FinishNewRun(RunPlan& plan) {
  TrainOptions& options = plan.options;
  options.steps.Complete(plan.state.records);
  options.optimizers.Complete(options.steps.batch.value(), plan.state.records);
  Optimizer sparse = options.optimizers.Sparse();
  Optimizer dense = options.optimizers.Dense();
  sparse.schedule.earlier_steps = dense.schedule.earlier_steps = plan.manifest.snapshot.step;
  plan.manifest.tables =
      TablesFor(plan.manifest.architecture, plan.manifest.schema,
                static_cast<uint64_t>(options.steps.seed.value()), sparse, dense);
  plan.state.fingerprint = Fingerprint(plan.data);
  plan.state.isa = CurrentIsa();
}

void PlanFresh(RunPlan& plan) {
  TrainOptions& options = plan.options;
  plan.reader = std::make_unique<RecordReader>(plan.data, options.reading, std::nullopt,
                                               options.columns.label);
  Detection detection = Detect(*plan.reader, options.columns);
  options.model.Complete();
  plan.state.records = detection.records;
  plan.manifest.architecture =
      DescribeClickModel(options.model, detection.schema, detection.priors);
  plan.warnings = ColumnWarnings(detection);
  plan.manifest.schema = std::move(detection.schema);
  FinishNewRun(plan);
}

void PlanFromModel(RunPlan& plan, const ModelDirectory& source) {
  TrainOptions& options = plan.options;
  plan.manifest = source.ReadManifest();
  plan.manifest.best.reset();
  plan.saved = source.Tables(plan.manifest);
  Json saved = plan.manifest.options;
  Adopt(options.Structural(), saved, source.path(),
        "--init-from keeps a model's columns and layers, so leave the flag out");

  // The optimizers go on as they were, unless the user says otherwise. A rate suits only its own
  // rule, and a schedule only its own run.
  const auto changes = [&](const std::string& given, const char* name) {
    return !given.empty() && saved[name] != given;
  };
  if (changes(options.optimizers.optimizer, "optimizer")) {
    for (const char* name : {"lr", "vector-lr", "epsilon"}) saved.erase(name);
  }
  if (options.optimizers.lr) saved.erase("vector-lr");
  if (changes(options.optimizers.dense_optimizer, "dense-optimizer")) saved.erase("dense-lr");
  for (const char* name : {"epochs", "lr-schedule", "warmup-steps", "decay-steps"})
    saved.erase(name);
  FillUnset(options.Recorded(), saved);

  plan.reader =
      std::make_unique<RecordReader>(plan.data, options.reading, plan.manifest.schema.Names());
  plan.state.records = CountIfSmall(*plan.reader, plan.manifest.schema);
  FinishNewRun(plan);
}

// A change to the input that only a later epoch would meet must not spoil checkpoints until then.
void RequireSameRecords(const RunPlan& plan) {
  RecordReader reader(plan.data, plan.options.reading, plan.manifest.schema.Names());
  reader.Expect(plan.state.furthest);
  for (RecordList piece; reader.mark().records < plan.state.furthest.records; piece = {}) {
    ThrowIfInterrupted();
    reader.Read(1024, piece);
  }
}

void PlanResumed(RunPlan& plan, const ModelDirectory& out) {
  TrainOptions& options = plan.options;
  plan.resumed = true;
  plan.manifest = out.ReadManifest();
  plan.saved = out.Tables(plan.manifest);
  plan.state = TrainState::FromJson(plan.manifest.training);

  // More epochs continue a run of fixed length as if they had been asked for from the start.
  Json saved = plan.manifest.options;
  const auto asked = options.steps.FixedEpochs();
  const auto trained = StepOptions{.epochs = saved.value("epochs", "")}.FixedEpochs();
  if (asked && trained && asked > trained) {
    saved["epochs"] = options.steps.epochs;
    plan.state.finished = false;
  }
  Adopt(options.Recorded(), saved, out.path(),
        "--resume keeps the options; to change them, use --init-from");

  if (Fingerprint(plan.data) != plan.state.fingerprint) {
    throw InputError(
        "{}: the input has changed since this checkpoint was made. To go on from it on other data, "
        "use --init-from; to start again, --overwrite",
        out.path());
  }
  if (plan.state.finished) return;
  if (CanReread(plan.data) && !plan.state.history.empty()) RequireSameRecords(plan);
  if (plan.state.isa != CurrentIsa()) {
    log::Warning(
        "the run began with {} and goes on with {}, so its last bits may differ from an unbroken "
        "run's. --isa pins one",
        plan.state.isa, CurrentIsa());
  }
}

bool IsFromJob(const ModelDirectory& out, uint64_t job) try {
  return TrainState::FromJson(out.ReadManifest().training).job == job;
} catch (const InputError&) {
  return false;  // A damaged model can still be overwritten.
}

// A wrong file should not come to light only after the training.
void RequireReadable(const std::vector<InputFile>& files, const RunPlan& plan) {
  if (files.empty() || !CanReread(files)) return;
  RecordReader reader(files, plan.options.reading, plan.manifest.schema.Names());
  const RecordList first = reader.Peek(1024);
  const Encoder encoder(plan.manifest.schema, true);
  const std::string& group = plan.manifest.schema.group;
  if (!group.empty()) CarriedColumns({&group, 1}, encoder.columns()).Of(first.records.front());
  Batch batch;
  try {
    for (const Record& record : first.records) encoder.Encode({&record, 1}, batch);
  } catch (const BadRecord&) {
    if (!plan.options.reading.skip_bad_lines) throw;
  }
}

}  // namespace

RunPlan PlanRun(TrainOptions options, const ModelDirectory& out) {
  options.Check();
  const bool has_model = out.HasModel();
  if (has_model && options.job != 0 && IsFromJob(out, options.job)) options.resume = true;
  if (has_model && !options.resume && !options.overwrite) {
    throw InputError(
        "{}: there is already a model here. Add --resume to go on with it, or --overwrite to "
        "replace it",
        out.path());
  }
  RunPlan plan{options, FindInputFiles(options.data), FindInputFiles(options.valid),
               FindInputFiles(options.test)};
  if (!CanReread(plan.valid))
    throw InputError("--valid is read after every epoch, so it cannot be a pipe");
  if (!CanReread(plan.data) && options.steps.FixedEpochs() > 1U) {
    throw InputError("--epochs is {}, but a pipe can be read only once. Save it to a file first",
                     options.steps.epochs);
  }

  if (has_model && options.resume) {
    PlanResumed(plan, out);
  } else if (!options.init_from.empty()) {
    PlanFromModel(plan, ModelDirectory(out.files(), options.init_from));
  } else {
    PlanFresh(plan);
  }
  plan.manifest.options = ToJson(plan.options.Recorded());
  plan.state.job = options.job;
  if (plan.options.steps.shard == "files" && !CanReread(plan.data))
    throw InputError("--shard files needs files, not a pipe");
  RequireReadable(plan.valid, plan);
  RequireReadable(plan.test, plan);
  return plan;
}

}  // namespace rowmill
