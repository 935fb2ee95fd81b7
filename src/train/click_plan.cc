#include "train/click_plan.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"
#include "data/carried.h"
#include "data/column_checks.h"
#include "data/detect.h"
#include "data/encoder.h"

namespace rowmill {
namespace {

// A pipe cannot be read twice, so it gives only the records that the plan's reader has looked at.
TrainingIds IdsOfTable(const ClickPlan& plan, size_t table) {
  return [files = plan.data, reading = plan.options.reading, schema = plan.manifest.schema,
          first_reader = plan.reader.get(), table](FunctionRef<bool(const KeyList&)> visit) {
    const Encoder encoder(schema, true);
    Batch batch;
    const auto visit_records = [&](const RecordList& list) {
      // A bad line is reported when it is trained on.
      encoder.EncodeSkippingBad(list.records, batch);
      return visit(batch.tables[table]);
    };
    if (!CanReread(files)) {
      visit_records(first_reader->Peek(schema.WindowRecords()));
      return;
    }
    constexpr size_t kPiece = 4096;
    RecordReader reader(files, reading, schema.Names());
    RecordList piece;
    while (reader.Read(kPiece, piece) != 0 && visit_records(piece)) piece = {};
  };
}

// COL and TYPE of COL:TYPE, unless all of it is a column's name.
std::pair<std::string, std::string> SplitColumnAndType(const std::string& name,
                                                       const Schema& schema) {
  const size_t colon = name.rfind(':');
  if (colon == name.npos || schema.Names().Find(name)) return {name, ""};
  return {name.substr(0, colon), name.substr(colon + 1)};
}

void FindPretrained(ClickPlan& plan) {
  const Schema& schema = plan.manifest.schema;
  for (const std::string& choice : plan.options.pretrained) {
    const size_t equals = choice.find('=');
    if (equals == choice.npos)
      throw InputError("--pretrained is '{}', but must be like user=vectors.txt",
                       Printable(choice));
    const auto [name, type] = SplitColumnAndType(choice.substr(0, equals), schema);
    const size_t table = schema.TableNamed(name, "pretrained");
    const Column& column = schema.columns[schema.TableColumns()[table]];
    if (!column.has_ids())
      throw InputError("--pretrained names '{}', which holds no ids. Add it to --categorical",
                       Printable(column.name));
    plan.pretrained.push_back(
        {choice.substr(equals + 1), table, column.name, type, IdsOfTable(plan, table)});
  }
}

// Completes the options and makes the tables, once the schema and the architecture are known.
void FinishNewRun(ClickPlan& plan) {
  const auto [sparse, dense] = plan.Begin(plan.options, Fingerprint(plan.data));
  Manifest& manifest = plan.manifest;
  manifest.tables =
      TablesFor(manifest.architecture, manifest.schema,
                static_cast<uint64_t>(plan.options.steps.seed.value()), sparse, dense);
  for (const PretrainedVectors& vectors : plan.pretrained) {
    if (!plan.options.freeze) break;
    Optimizer& optimizer = manifest.tables[vectors.table].optimizer;
    optimizer.vector_rate = 0;
    // Rows of which nothing learns need no state.
    if (manifest.architecture.first_order_width() == 0) optimizer = {kernels::Rule::kSgd, 0};
  }
  plan.SetStorage(plan.options);
}

// A pipe is not paused before `fewest_records`.
void OpenReader(ClickPlan& plan, std::optional<ColumnNames> columns, uint64_t fewest_records) {
  const std::string label = columns ? "" : plan.options.columns.label;
  plan.reader =
      std::make_unique<RecordReader>(plan.data, plan.options.reading, std::move(columns), label);
  if (plan.pipe != nullptr) plan.reader->PauseBy(*plan.pipe, fewest_records);
}

void PlanNewModel(ClickPlan& plan) {
  // The kinds of the columns stay with the model, so even a slow pipe must show some of them.
  constexpr uint64_t kFewestToDetect = 100;
  TrainOptions& options = plan.options;
  OpenReader(plan, std::nullopt, kFewestToDetect);
  Detection detection = Detect(*plan.reader, options.columns);
  options.model.Complete();
  plan.state.records = detection.records;
  std::ranges::move(ColumnWarnings(detection), std::back_inserter(plan.warnings));
  plan.manifest.schema = std::move(detection.schema);
  FindPretrained(plan);
  // A pretrained column is as wide as its vectors.
  ModelOptions model = options.model;
  for (const PretrainedVectors& vectors : plan.pretrained) {
    if (model.model == "lr")
      throw InputError("lr has no vectors, so it cannot take --pretrained ones");
    model.column_dim.push_back(fmt::format("{}={}", vectors.column, vectors.Width()));
  }
  plan.manifest.architecture = DescribeClickModel(model, plan.manifest.schema, detection.priors);
  FinishNewRun(plan);
}

// Whether the leading labels are as a model expects them where no negatives were dropped, and far
// from how they would be at the rate that it was last trained with.
bool LooksUnsampled(RecordReader& reader, const Manifest& model) {
  Batch batch;
  const RecordList leading = reader.Peek(model.schema.WindowRecords());
  Encoder(model.schema, true).EncodeSkippingBad(leading.records, batch);
  double positives = 0;
  for (size_t i = 0; i < batch.examples; ++i) positives += batch.labels.view()[i][0];
  const double negatives = static_cast<double>(batch.examples) - positives;
  const double shift =
      Log((positives + 1) / (negatives + 1)) - model.architecture.layers.back().constant.at(0);
  const double standard_error = std::sqrt(1 / (positives + 1) + 1 / (negatives + 1));
  const double if_sampled = -Log(model.schema.target.negative_rate);
  return std::abs(shift) < if_sampled / 4 && if_sampled > 6 * standard_error;
}

// The rate describes this run's data, so it does not carry over from the model.
void SetNegativeRate(ClickPlan& plan, std::optional<double> rate) {
  Target& target = plan.manifest.schema.target;
  if (rate && target.task != Task::kBinary)
    throw InputError("--negative-rate is for a binary label, but the task is {}",
                     NameOf(target.task));
  if (!rate && target.negative_rate != 1 && !LooksUnsampled(*plan.reader, plan.manifest)) {
    throw InputError(
        "{}: the model was trained with --negative-rate {}. Give the rate of this run's data too, "
        "which is 1 if it has all its negatives",
        plan.options.init_from, target.negative_rate);
  }
  plan.options.columns.negative_rate = rate;
  target.negative_rate = rate.value_or(1);
  plan.manifest.architecture.objective.offset = -Log(target.negative_rate);
}

void PlanFromModel(ClickPlan& plan, const ModelDirectory& source) {
  TrainOptions& options = plan.options;
  const std::optional<double> negative_rate = std::exchange(options.columns.negative_rate, {});
  plan.StartFrom(source, false, options, options.Structural(), options.Recorded());
  FindPretrained(plan);
  OpenReader(plan, plan.manifest.schema.Names(), 1);
  plan.state.records = CountIfSmall(*plan.reader, plan.manifest.schema);
  SetNegativeRate(plan, negative_rate);
  FinishNewRun(plan);
}

// Throws InputChanged unless the files begin with the records that a checkpoint has read.
void RequireSameRecords(const ClickPlan& plan, const Manifest& checkpoint) {
  const InputMark furthest = TrainState::FromJson(checkpoint.training).furthest;
  RecordReader reader(plan.data, plan.options.reading, checkpoint.schema.Names());
  reader.Expect(furthest);
  reader.SkipTo(furthest.records);
}

// An update whose input was mended since its checkpoint starts again from the model in use, so that
// nothing is learnt twice.
bool IsOutdatedUpdate(const ClickPlan& plan, const Manifest& checkpoint) try {
  if (plan.options.is_in_place() && checkpoint.run.in_place && !checkpoint.is_finished() &&
      !checkpoint.graph && CanReread(plan.data)) {
    RequireSameRecords(plan, checkpoint);
  }
  return false;
} catch (const InputChanged&) {
  return true;
}

void PlanResumed(ClickPlan& plan, const ModelDirectory& out, Manifest checkpoint) {
  plan.Resume(out, std::move(checkpoint), false, plan.options, plan.options.Recorded());
  plan.RequireSameInput(Fingerprint(plan.data), out.path());
  FindPretrained(plan);
  if (plan.pipe != nullptr)
    OpenReader(plan, plan.manifest.schema.Names(), plan.state.furthest.records);
  // A change to the input that only a later epoch would meet must not spoil checkpoints until then.
  if (!plan.state.finished && CanReread(plan.data) && !plan.state.history.empty())
    RequireSameRecords(plan, plan.manifest);
}

// A folder or a glob in --data easily takes in the files that are meant to judge the model.
void LeaveOutOfData(const std::vector<InputFile>& scored, std::string_view flag, ClickPlan& plan) {
  const auto is_scored = [&](const InputFile& file) {
    return !file.is_pipe && std::ranges::any_of(scored, [&](const InputFile& other) {
      std::error_code absent;
      return file.bytes == other.bytes &&
             std::filesystem::equivalent(file.path, other.path, absent);
    });
  };
  if (std::ranges::all_of(plan.data, is_scored)) {
    plan.warnings.push_back(
        fmt::format("--{} is the training data, so its scores say nothing of new data", flag));
    return;
  }
  for (const InputFile& file : plan.data) {
    if (is_scored(file))
      plan.description.push_back(
          fmt::format("{} is in --{}, so it is not learnt", file.name(), flag));
  }
  std::erase_if(plan.data, is_scored);
}

// A wrong file should not come to light only after the training.
void RequireReadable(const std::vector<InputFile>& files, const ClickPlan& plan) {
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

ClickPlan PlanClicks(TrainOptions options, const ModelDirectory& out) {
  options.Check();
  RequireRoom(options, out);
  ClickPlan plan;  // With braces, GCC 12 destroys the base twice if a later member throws.
  plan.options = options;
  plan.data = FindInputFiles(options.data);
  plan.valid = FindInputFiles(options.valid);
  plan.test = FindInputFiles(options.test);
  if (!CanReread(plan.valid))
    throw InputError("--valid is read after every epoch, so it cannot be a pipe");
  if (!CanReread(plan.data) && options.steps.FixedEpochs() > 1U) {
    throw InputError("--epochs is {}, but a pipe can be read only once. Save it to a file first",
                     options.steps.epochs);
  }

  LeaveOutOfData(plan.valid, "valid", plan);
  LeaveOutOfData(plan.test, "test", plan);
  if (HasEndlessPipe(plan.data))
    plan.pipe = std::make_unique<PipePauses>(options.CheckpointSeconds(true));

  const std::optional<Manifest> checkpoint = FindCheckpoint(
      options, out,
      CanReread(plan.data) || !options.is_in_place() ? Fingerprint(plan.data) : kEndlessInput);
  if (checkpoint && !IsOutdatedUpdate(plan, *checkpoint)) {
    PlanResumed(plan, out, *checkpoint);
  } else if (!options.init_from.empty()) {
    PlanFromModel(plan, ModelDirectory(out.files(), options.init_from));
  } else {
    PlanNewModel(plan);
  }
  plan.manifest.options = ToJson(plan.options.Recorded());
  plan.manifest.run.from_pipe = plan.pipe != nullptr;
  std::ranges::move(Describe(plan.manifest.schema), std::back_inserter(plan.description));
  if (plan.options.steps.shard == "files" && !CanReread(plan.data))
    throw InputError("--shard files needs files, not a pipe");
  RequireReadable(plan.valid, plan);
  RequireReadable(plan.test, plan);
  return plan;
}

}  // namespace rowmill
