#include "train/click/click_plan.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/math.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "data/batch/encoder.h"
#include "data/batch/pass_through.h"
#include "data/detect/column_checks.h"
#include "data/detect/counted_sets.h"
#include "data/detect/detect.h"
#include "data/schema/column_choices.h"
#include "train/click/changed_columns.h"

namespace rowmill::train {
namespace {

// COL and TYPE of COL:TYPE, unless all of it is a column's name.
std::pair<std::string, std::string> SplitColumnAndType(const std::string& name,
                                                       const data::Schema& schema) {
  const size_t colon = name.rfind(':');
  if (colon == name.npos || schema.Names().Find(name)) return {name, ""};
  return {name.substr(0, colon), name.substr(colon + 1)};
}

void FindPretrained(ClickPlan& plan) {
  const data::Schema& schema = plan.manifest.schema;
  for (const std::string& choice : plan.options.pretrained) {
    const size_t equals = choice.find('=');
    if (equals == choice.npos)
      throw InputError("--pretrained is '{}', but must be like user=vectors.txt",
                       Printable(choice));
    const auto [name, type] = SplitColumnAndType(choice.substr(0, equals), schema);
    const size_t table = schema.TableNamed(name, "pretrained");
    const data::Column& column = schema.columns[schema.TableColumns()[table]];
    if (!column.has_ids())
      throw InputError("--pretrained names '{}', which holds no ids. Add it to --categorical",
                       Printable(column.name));
    plan.pretrained.push_back({.path = choice.substr(equals + 1),
                               .encoding = plan.options.reading.encoding,
                               .table = table,
                               .column = column.name,
                               .type = type,
                               .training_ids = plan.input->IdsOfTable(schema, table)});
  }
}

// Completes the options and makes the tables, once the schema and the architecture are known.
void FinishNewRun(ClickPlan& plan) {
  plan.Begin(plan.options, plan.input->fingerprint(),
             std::bind_front(models::TablesFor, plan.manifest.architecture, plan.manifest.schema));
  if (const data::Dataset* dataset = plan.input->dataset()) {
    for (const data::Dataset::File& file : dataset->files()) plan.state.files.push_back(file.hash);
  }
}

// What has been read from a pipe cannot be read again, so it must be learnt before the run stops.
std::unique_ptr<InterruptsDeferred> DeferInterruptsForPipe(const ClickPlan& plan) {
  return plan.input->pipe() != nullptr ? std::make_unique<InterruptsDeferred>() : nullptr;
}

void PlanNewModel(ClickPlan& plan, ThreadPool& pool) {
  // The kinds of the columns stay with the model, so even a slow pipe must show some of them.
  constexpr uint64_t kFewestToDetect = 100;
  TrainOptions& options = plan.options;
  std::vector<std::string> pretrained;
  for (const std::string& choice : options.pretrained)
    pretrained.push_back(choice.substr(0, choice.find_first_of(":=")));
  data::Detection detection = data::Detect(plan.input->OpenSampler(kFewestToDetect),
                                           options.columns, options.reading.missing, pretrained);
  const auto deferred = DeferInterruptsForPipe(plan);
  const std::vector<std::string> unused = options.model.UnusedFlags();
  options.model.Complete();
  if (!unused.empty())
    plan.description.push_back(
        fmt::format("{} has no use for {}", options.model.model, Join(unused, " or ")));
  if (const data::Dataset* dataset = plan.input->dataset()) options.SuitLargeInput(dataset->size());
  plan.state.records = detection.records;
  std::ranges::move(data::ColumnWarnings(detection), std::back_inserter(plan.warnings));
  plan.manifest.schema = std::move(detection.schema);
  if (options.model.counts()) {
    plan.manifest.schema.counted =
        data::ChooseCountedSets(plan.manifest.schema, plan.input->OpenSampler(1), pool);
    if (options.optimizers.dense_optimizer.empty())
      options.optimizers.dense_optimizer = "schedule-free";
  }
  FindPretrained(plan);
  // A pretrained column is as wide as its vectors.
  models::ModelOptions model = options.model;
  for (const checkpoint::PretrainedVectors& vectors : plan.pretrained) {
    if (model.model == "lr")
      throw InputError("lr has no vectors, so it cannot take --pretrained ones");
    model.column_dim.push_back(fmt::format("{}={}", vectors.column, vectors.Width()));
  }
  plan.manifest.architecture =
      models::DescribeClickModel(model, plan.manifest.schema, detection.priors);
  FinishNewRun(plan);
}

// Whether this run's data clearly has all its negatives. Its share of positives must be near what
// the model predicts, and far from the share at the model's last --negative-rate.
bool LooksUnsampled(data::Sampler& sampler, const checkpoint::Manifest& model) {
  data::Batch batch;
  const data::RecordList sample = sampler.Draw(model.schema.WindowRecords());
  data::Encoder(model.schema, true).EncodeSkippingBad(sample.records, batch);
  double positives = 0;
  for (size_t i = 0; i < batch.examples; ++i) positives += batch.labels.view()[i][0];
  const double negatives = static_cast<double>(batch.examples) - positives;
  const double shift =
      Log((positives + 1) / (negatives + 1)) - model.architecture.layers.back().constant.at(0);
  const double standard_error = std::sqrt(1 / (positives + 1) + 1 / (negatives + 1));
  const double if_sampled = -Log(model.schema.target().negative_rate);
  return std::abs(shift) < if_sampled / 4 && if_sampled > 6 * standard_error;
}

// The rate describes this run's data, so it does not carry over from the model.
void SetNegativeRate(ClickPlan& plan, std::optional<double> rate) {
  data::Target& target = plan.manifest.schema.targets[0];
  if (rate && plan.manifest.schema.targets.size() > 1)
    throw InputError("--negative-rate is for one label: sampling by it would skew the others");
  if (rate && target.task != data::Task::kBinary)
    throw InputError("--negative-rate is for a binary label, but the task is {}",
                     data::NameOf(target.task));
  if (!rate && target.negative_rate != 1 &&
      !LooksUnsampled(plan.input->OpenSampler(1), plan.manifest)) {
    throw InputError(
        "{}: the model was trained with --negative-rate {}. Give the rate of this run's data too, "
        "which is 1 if it has all its negatives",
        plan.options.init_from, target.negative_rate);
  }
  plan.options.columns.negative_rate = rate;
  target.negative_rate = rate.value_or(1);
  plan.manifest.architecture.objectives[0].offset = -Log(target.negative_rate);
}

// The files that a model has learnt, oldest first.
std::vector<uint64_t> FilesLearntBy(const checkpoint::Manifest& model) {
  constexpr size_t kMostRemembered = 100'000;
  TrainState state = TrainState::FromJson(model.training);
  std::vector<uint64_t>& all = state.earlier_files;
  if (state.finished) all.insert(all.end(), state.files.begin(), state.files.end());
  return {all.end() - static_cast<ptrdiff_t>(std::min(all.size(), kMostRemembered)), all.end()};
}

// Leaves only the files that are `wanted`, and has the chief name the others.
void SkipFiles(data::Dataset& dataset, FunctionRef<bool(uint64_t hash)> is_wanted,
               const store::Worker& worker) {
  dataset.KeepFiles([&](const data::Dataset::File& file) {
    if (!is_wanted(file.hash) && worker.is_chief())
      log::InfoOnce(file.input.name() + ": skipping it, since the model has learnt it already");
    return is_wanted(file.hash);
  });
}

void PlanFromModel(ClickPlan& plan, const checkpoint::ModelDirectory& source, ThreadPool& pool) {
  // These two describe this run's data, so they do not carry over from the model.
  TrainOptions& options = plan.options;
  const std::optional<double> negative_rate = std::exchange(options.columns.negative_rate, {});
  const std::string time = std::exchange(options.columns.time, "");
  const data::ColumnOptions kinds = TakeColumnKinds(options.columns);
  const Json given = ToJson(options.Recorded());
  plan.StartFrom(source, options);
  plan.state.earlier_files = FilesLearntBy(plan.manifest);
  data::Schema& schema = plan.manifest.schema =
      plan.manifest.schema.WithMissing(options.reading.missing);
  if (!time.empty()) options.columns.time = time;
  data::ChooseTime(options.columns.time, schema);
  plan.state.records = plan.input->OpenSampler(1).CountIfBelow(schema.WindowRecords());
  const int64_t earlier_batch = options.steps.batch.value();
  const bool has_grown = plan.Outgrow(options, given);
  if (const data::Dataset* dataset = plan.input->dataset(); dataset != nullptr && has_grown)
    options.SuitGrownInput(dataset->size());
  FollowColumns(plan, kinds, has_grown, pool);
  std::erase_if(options.pretrained, [&](const std::string& choice) {
    return !schema.Names().Find(
        SplitColumnAndType(choice.substr(0, choice.find('=')), schema).first);
  });
  options.freeze &= !options.pretrained.empty();
  FindPretrained(plan);
  SetNegativeRate(plan, negative_rate);
  FinishNewRun(plan);
  if (!has_grown || options.steps.batch == earlier_batch) return;
  plan.description.push_back(
      fmt::format("the input has grown, so the batch goes from {} to {}, with the rates to match",
                  earlier_batch, options.steps.batch.value()));
  // Adagrad's sums of squares are those of the smaller batch, whose gradients were far larger.
  plan.reshaping.value().keeps_sparse_state = false;
}

// Counts must not meet the same example twice, so a model with counts skips the files that it has
// learnt, as any model does in place. If it has learnt them all, it counts them afresh.
void PlanOnNewFiles(ClickPlan& plan, const checkpoint::ModelDirectory& source,
                    const store::Worker& worker, ThreadPool& pool) {
  const checkpoint::Manifest model = source.ReadManifest(checkpoint::ModelKind::kClick);
  data::Dataset* dataset = plan.input->dataset();
  const bool has_counts = model.architecture.has_counts();
  if (dataset == nullptr || !(has_counts || plan.options.is_in_place()))
    return PlanFromModel(plan, source, pool);
  const std::vector<uint64_t> all = FilesLearntBy(model);
  const std::unordered_set<uint64_t> learnt(all.begin(), all.end());
  const auto is_new = [&](uint64_t hash) { return !learnt.contains(hash); };
  if (std::ranges::any_of(dataset->files(), is_new, &data::Dataset::File::hash)) {
    SkipFiles(*dataset, is_new, worker);
    return PlanFromModel(plan, source, pool);
  }
  TrainOptions& options = plan.options;
  if (!options.resume || !options.is_in_place()) {
    if (options.is_in_place()) {
      plan.description.emplace_back(
          "the model has learnt these files before. --resume would skip them");
    }
    PlanFromModel(plan, source, pool);
    plan.state.recounts = plan.state.must_rewind = plan.manifest.architecture.has_counts();
    return;
  }
  // Under --resume, an update of which no file is new has nothing to do.
  SkipFiles(*dataset, is_new, worker);
  if (!model.is_finished())
    throw InputError("{}: none of the files is new to this model", source.path());
  for (const Option& option : options.Recorded()) option.Clear();
  plan.Resume(source, model, options);
}

void PlanResumed(ClickPlan& plan, const checkpoint::ModelDirectory& out,
                 checkpoint::Manifest checkpoint, const store::Worker& worker) {
  ClickInput& input = *plan.input;
  TrainState& state = plan.state;
  plan.Resume(out, std::move(checkpoint), plan.options);
  plan.RequireSameInput(input.IsInputOf(state) && input.HasRecordsOf(plan.manifest), out.path());
  FindPretrained(plan);
  data::Dataset* dataset = input.dataset();
  if (dataset == nullptr) {
    if (input.pipe() != nullptr) input.OpenReader(state.furthest.records);
    return;
  }
  if (state.is_of_format_1 && !state.finished) {
    // Its epoch starts again, in the dataset's order.
    state.is_of_format_1 = false;
    state.fingerprint = input.fingerprint();
    state.furthest = {};
    state.batch = 0;
  }
  if (state.files.empty()) {
    for (const data::Dataset::File& file : dataset->files()) state.files.push_back(file.hash);
  }
  const std::unordered_set<uint64_t> own(state.files.begin(), state.files.end());
  const bool is_done = state.finished && plan.options.is_in_place();
  SkipFiles(
      *dataset, [&](uint64_t hash) { return !is_done && own.contains(hash); }, worker);
}

void PlanHoldOut(ClickPlan& plan) {
  const data::Dataset* dataset = plan.input->dataset();
  if (dataset == nullptr || plan.state.hold_out || plan.state.concluded || !plan.valid.empty() ||
      plan.options.steps.FixedEpochs()) {
    return;
  }
  const data::Schema& schema = plan.manifest.schema;
  const data::RecordList sample = plan.input->OpenSampler(1).Draw(schema.WindowRecords());
  const data::HoldOutRule& rule =
      plan.state.hold_out.emplace(data::HoldOutRule::For(dataset->size(), schema, sample.records));
  if (rule.from_time != data::kNoTime) {
    plan.description.push_back("the held-out examples are from " +
                               data::Moment{rule.from_time}.Text() + " on");
  } else if (schema.time) {
    plan.warnings.emplace_back(
        "all examples have the same --time, so the held-out ones are drawn at random");
  }
}

// A wrong file should not come to light only after the training.
void RequireReadable(const std::vector<data::InputFile>& files, const ClickPlan& plan) {
  if (files.empty() || !data::CanReread(files)) return;
  const auto deferred = DeferInterruptsForPipe(plan);
  data::RecordReader reader(files, plan.manifest.schema.ReadingWith(plan.options.reading));
  const data::RecordList first = reader.Peek(1024);
  const data::Encoder encoder(plan.manifest.schema, true);
  const std::string& group = plan.manifest.schema.group;
  if (!group.empty())
    data::PassThroughColumns({&group, 1}, encoder.columns()).Of(first.records.front());
  data::Batch batch;
  try {
    for (const data::Record& record : first.records) encoder.Encode({&record, 1}, batch);
  } catch (const data::BadRecord&) {
    if (!plan.options.reading.skip_bad_lines) throw;
  }
}

}  // namespace

ClickPlan PlanClicks(TrainOptions options, const checkpoint::ModelDirectory& out,
                     store::Worker& worker, ThreadPool& pool) {
  options.Check();
  RequireRoom(options, out);
  ClickPlan plan;  // With braces, GCC 12 destroys the base twice if a later member throws.
  plan.options = options;
  std::vector<data::InputFile> data = data::FindInputFiles(options.data);
  plan.valid = data::FindInputFiles(options.valid);
  plan.test = data::FindInputFiles(options.test);
  if (!data::CanReread(plan.valid))
    throw InputError("--valid is read after every epoch, so it cannot be a pipe");
  if (IsStream(data, options.reading) && options.steps.FixedEpochs() > 1U) {
    throw InputError("--epochs is {}, but {}", options.steps.epochs,
                     options.reading.stream
                         ? "--stream reads the input only once"
                         : "a pipe can be read only once. Save it to a file first");
  }
  if (IsStream(data, options.reading) && options.steps.shard == "files")
    throw InputError("--shard files needs files, not a pipe or --stream");
  plan.LeaveOutOfData(plan.valid, "valid", data);
  plan.LeaveOutOfData(plan.test, "test", data);

  // Files are matched to the columns of whichever model the run goes on from.
  const std::optional<checkpoint::Manifest> model = FindEarlierModel(options, out);
  plan.input = std::make_unique<ClickInput>(std::move(data), options, model ? &*model : nullptr,
                                            worker, pool);
  ClickInput& input = *plan.input;

  const std::optional<checkpoint::Manifest> checkpoint =
      FindCheckpoint(options, out, [&](const TrainState& state) { return input.IsInputOf(state); });
  // An update whose stream was mended since starts again from the model in use, so that nothing is
  // learnt twice.
  if (checkpoint && (!options.is_in_place() || input.HasRecordsOf(*checkpoint))) {
    PlanResumed(plan, out, *checkpoint, worker);
  } else if (!options.init_from.empty()) {
    PlanOnNewFiles(plan, checkpoint::ModelDirectory(out.files(), options.init_from), worker, pool);
  } else {
    PlanNewModel(plan, pool);
  }
  PlanHoldOut(plan);
  plan.rewound_tables = models::RewoundTables(plan.manifest.architecture);
  input.FixColumns(plan.manifest.schema, worker);

  plan.manifest.options = ToJson(plan.options.Recorded());
  plan.manifest.run.from_pipe = input.pipe() != nullptr;
  std::ranges::move(Describe(plan.manifest.schema), std::back_inserter(plan.description));
  RequireReadable(plan.valid, plan);
  RequireReadable(plan.test, plan);
  return plan;
}

}  // namespace rowmill::train
