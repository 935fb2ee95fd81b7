#include "train/click_plan.h"

#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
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

void PlanNewModel(ClickPlan& plan) {
  TrainOptions& options = plan.options;
  plan.reader = std::make_unique<RecordReader>(plan.data, options.reading, std::nullopt,
                                               options.columns.label);
  Detection detection = Detect(*plan.reader, options.columns);
  options.model.Complete();
  plan.state.records = detection.records;
  plan.warnings = ColumnWarnings(detection);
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

void PlanFromModel(ClickPlan& plan, const ModelDirectory& source) {
  TrainOptions& options = plan.options;
  plan.StartFrom(source, false, options, options.Structural(), options.Recorded());
  FindPretrained(plan);
  plan.reader =
      std::make_unique<RecordReader>(plan.data, options.reading, plan.manifest.schema.Names());
  plan.state.records = CountIfSmall(*plan.reader, plan.manifest.schema);
  FinishNewRun(plan);
}

// A change to the input that only a later epoch would meet must not spoil checkpoints until then.
void RequireSameRecords(const ClickPlan& plan) {
  RecordReader reader(plan.data, plan.options.reading, plan.manifest.schema.Names());
  reader.Expect(plan.state.furthest);
  for (RecordList piece; reader.mark().records < plan.state.furthest.records; piece = {}) {
    ThrowIfInterrupted();
    reader.Read(1024, piece);
  }
}

void PlanResumed(ClickPlan& plan, const ModelDirectory& out) {
  plan.Resume(out, false, plan.options, plan.options.Recorded());
  plan.RequireSameInput(Fingerprint(plan.data), out.path());
  FindPretrained(plan);
  if (!plan.state.finished && CanReread(plan.data) && !plan.state.history.empty())
    RequireSameRecords(plan);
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

  if (Resumes(options, out, CanReread(plan.data) ? Fingerprint(plan.data) : kEndlessInput)) {
    PlanResumed(plan, out);
  } else if (!options.init_from.empty()) {
    PlanFromModel(plan, ModelDirectory(out.files(), options.init_from));
  } else {
    PlanNewModel(plan);
  }
  plan.manifest.options = ToJson(plan.options.Recorded());
  plan.description = Describe(plan.manifest.schema);
  if (plan.options.steps.shard == "files" && !CanReread(plan.data))
    throw InputError("--shard files needs files, not a pipe");
  RequireReadable(plan.valid, plan);
  RequireReadable(plan.test, plan);
  return plan;
}

}  // namespace rowmill
