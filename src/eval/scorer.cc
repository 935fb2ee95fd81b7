#include "eval/scorer.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <string>
#include <utility>

#include "base/bytes.h"
#include "base/log.h"
#include "base/math.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "data/batch/encoder.h"
#include "data/batch/record_source.h"
#include "data/detect/column_checks.h"
#include "data/source/record_reader.h"
#include "data/source/record_sample.h"
#include "kernels/elementwise.h"
#include "nn/prediction.h"
#include "store/from_chief.h"

namespace rowmill::eval {
namespace {

constexpr size_t kExamplesForEachWorker = 1024;
// A held-out set takes one gather. A larger input takes more, which bounds the chief's memory.
constexpr size_t kBatchesForAGather = 64;

// Warns of a column none of whose ids has a row, as when dates are written in another way.
class UnknownIds {
 public:
  explicit UnknownIds(const data::Schema& schema)
      : schema_(schema), columns_(schema.TableColumns()), counts_(columns_.size()) {}

  void Count(std::span<const MatrixBuffer> weights) {
    for (size_t table = 0; table < columns_.size(); ++table) {
      if (counts_[table] == kKnown) continue;
      const ConstMatrix rows = weights[table].view();
      const bool any = std::any_of(rows[0], rows[rows.rows], [](float w) { return w != 0; });
      counts_[table] = any ? kKnown : counts_[table] + rows.rows;
    }
  }

  // One batch is enough to show a habit of spelling.
  void CheckSpelling(const data::Batch& batch, std::span<const MatrixBuffer> weights,
                     std::set<size_t>& warned) {
    if (std::exchange(spelling_checked_, true)) return;
    for (size_t table = 0; table < columns_.size(); ++table) {
      const auto warning = data::SpellingWarning(schema_.columns[columns_[table]],
                                                 batch.tables[table], weights[table].view());
      if (warning && warned.insert(table).second) log::Warning("{}", *warning);
    }
  }

  // Adds those that it has not yet been warned of to `warned`.
  void Warn(std::set<size_t>& warned) const {
    constexpr size_t kFewest = 5;
    for (size_t table = 0; table < columns_.size(); ++table) {
      const data::Column& column = schema_.columns[columns_[table]];
      if (!column.has_ids() || counts_[table] < kFewest || counts_[table] == kKnown ||
          !warned.insert(table).second) {
        continue;
      }
      log::Warning("column '{}' has only values that the model has not learnt",
                   Printable(column.name));
    }
  }

 private:
  static constexpr size_t kKnown = SIZE_MAX;

  const data::Schema& schema_;
  std::vector<size_t> columns_;
  std::vector<size_t> counts_;
  bool spelling_checked_ = false;
};

}  // namespace

Scorer::Scorer(const checkpoint::Manifest& manifest, data::ReadOptions reading,
               store::Worker& worker, ThreadPool& pool)
    : manifest_(manifest),
      reading_(std::move(reading)),
      schema_(manifest.schema.WithMissing(reading_.missing)),
      group_(manifest.schema.group),
      worker_(worker),
      pool_(pool),
      network_(manifest.architecture, pool) {}

void Scorer::GroupBy(std::string column) {
  if (target().task != data::Task::kBinary)
    throw InputError("--group is for AUC, but the task is {}", data::NameOf(target().task));
  group_ = std::move(column);
}

void Scorer::ChooseLabel(std::string_view name) {
  const std::vector<data::Target>& targets = schema_.targets;
  const auto found = std::ranges::find(targets, schema_.Names().Find(name), &data::Target::column);
  if (found == targets.end())
    throw InputError("--label: the model does not predict '{}'", Printable(name));
  explained_label_ = static_cast<size_t>(found - targets.begin());
}

std::vector<nn::Objective> Scorer::ObjectivesFor(bool is_training_input) const {
  std::vector<nn::Objective> objectives = manifest_.architecture.objectives;
  if (!is_training_input) objectives[0].offset = 0;
  return objectives;
}

data::Reading Scorer::ReadingEveryRow(const std::vector<std::string>& keep) const {
  data::Reading reading = schema_.ReadingWith(reading_, keep);
  reading.keeps_empty_rows = true;
  return reading;
}

void Scorer::Predict(const std::vector<data::InputFile>& files,
                     const std::vector<std::string>& keep,
                     FunctionRef<void(const Prediction&)> emit, bool explains) {
  data::RecordReader reader(files, ReadingEveryRow(keep));
  std::vector<float> values(schema_.outputs());
  const auto visit = [&](const Score& score) {
    nn::ToPredictions(schema_, score.outputs, values);
    const bool is_scaled = schema_.targets[explained_label_].task == data::Task::kRegression;
    const std::span own = nn::OutputsOf(explained_label_, schema_.targets.size(), score.outputs);
    emit({.values = values,
          .kept = score.pass_through,
          .contributions = score.contributions,
          .score = is_scaled ? values[explained_label_] : std::ranges::max(own)});
  };
  Run(reader, false, keep, visit, explains);
}

Evaluation Scorer::Evaluate(const std::vector<data::InputFile>& files, bool with_losses) {
  data::RecordReader reader(
      files, schema_.ReadingWith(reading_, std::vector(group_.empty() ? 0 : 1, group_)));
  Evaluation evaluation = Measure(reader, /*is_training_input=*/false, with_losses);
  if (evaluation.metrics.examples == 0)
    throw InputError("{}: there are no examples", files.front().name());
  return evaluation;
}

Evaluation Scorer::Evaluate(data::RecordStream& records) {
  return Measure(records, /*is_training_input=*/true, /*with_losses=*/false);
}

Evaluation Scorer::Measure(data::RecordStream& records, bool is_training_input, bool with_losses) {
  ModelScores scores(schema_, ObjectivesFor(is_training_input));
  uint64_t skipped = 0;
  store::LabelStats labels;
  std::vector<float> losses;
  const bool grouped = !group_.empty();
  Run(records, true, std::vector(grouped ? 1 : 0, group_), [&](const Score& score) {
    if (std::isnan(score.weight)) {
      ++skipped;
    } else if (kernels::AllFinite(score.outputs)) {
      const double loss =
          scores.Add(score.outputs, score.labels, score.weight,
                     grouped ? std::optional(table::IdOf(score.pass_through).key) : std::nullopt);
      labels.Add(score.labels[0]);
      if (with_losses) losses.push_back(static_cast<float>(loss));
    } else {
      throw Error(
          "the model has diverged: a prediction is not finite. Lower --lr or --dense-lr, or set "
          "--clip");
    }
  });
  Evaluation evaluation{.skipped = skipped, .labels = labels};
  if (worker_.is_chief()) evaluation.metrics = scores.Summarise();
  evaluation.metrics.losses = std::move(losses);
  if (worker_.size() == 1) return evaluation;
  return store::FromChief(worker_, [&] { return evaluation; });
}

void Scorer::LookUp(const std::vector<data::InputFile>& files, InputVisitor visit) {
  nn::RequireNoSequences(manifest_.architecture);
  data::RecordReader reader(files, ReadingEveryRow({}));
  worker_.tables().Read(/*keys=*/{}, weights_);
  ForEachBatch(reader, false, {}, [&](const data::Batch& batch) {
    ThrowIfInterrupted();
    const nn::Architecture& model = manifest_.architecture;
    visit(nn::PoolInputs(model, batch, weights_, pool_),
          std::span(weights_).subspan(model.sparse_tables()));
  });
}

data::RecordList Scorer::Draw(const std::vector<data::InputFile>& files, size_t most) const {
  data::RecordReader reader(files, schema_.ReadingWith(reading_));
  return data::DrawFrom(reader, most);
}

void Scorer::LookUp(std::span<const data::Record> records, ImportanceSample& sample) {
  const data::Encoder encoder(schema_, /*with_labels=*/true);
  encoder.EncodeFromWindow(records, {&records, 1}, reading_.skip_bad_lines, sample.batch);
  sample.shuffled_counts = ShuffleCounts(schema_, sample.batch);
  worker_.tables().Read(sample.batch.tables, sample.weights);
}

Importance Scorer::Explain(const ImportanceSample& sample, bool is_training_input) {
  ImportanceMeter meter(schema_, explained_label_,
                        ObjectivesFor(is_training_input)[explained_label_], network_);
  meter.Add(sample);
  return meter.Result();
}

Importance Scorer::Explain(const std::vector<data::InputFile>& files) {
  constexpr size_t kMostExamples = 50'000;
  const data::RecordList drawn = Draw(files, kMostExamples);
  const size_t count = drawn.records.size();
  const size_t batches = DivideUp(count, kExamplesForEachWorker);
  ImportanceMeter meter(schema_, explained_label_, ObjectivesFor(false)[explained_label_],
                        network_);
  ImportanceSample sample;
  for (size_t i = 0; i < batches; ++i) {
    ThrowIfInterrupted();
    const size_t first = count * i / batches;
    LookUp(std::span(drawn.records).subspan(first, count * (i + 1) / batches - first), sample);
    ReportSkipped(sample.batch);
    meter.Add(sample);
  }
  Importance result = meter.Result();
  if (result.examples < 2)
    throw InputError("{}: shuffling a column takes at least two examples", files.front().name());
  return result;
}

void Scorer::Run(data::RecordStream& records, bool with_labels,
                 const std::vector<std::string>& pass_through,
                 FunctionRef<void(const Score&)> visit, bool explains) {
  worker_.tables().Read(/*keys=*/{}, weights_);
  network_.SetDenseWeights(weights_);
  const size_t parts_of_a_score = explains ? 1 + ExplainedColumns(schema_).size() : 0;
  MatrixBuffer outputs;
  std::string own;
  size_t batches = 0;
  const auto hand_in = [&] {
    // All the workers stop after the same batch.
    const std::vector<std::string> stops = worker_.AllGather(InterruptRequested() ? "stop" : "");
    if (std::ranges::count(stops, "stop") != 0) throw Interrupted("interrupted");
    const std::vector<std::string> parts = worker_.Gather(std::exchange(own, {}));
    std::vector<ByteReader> readers(parts.begin(), parts.end());
    for (size_t left = std::exchange(batches, 0); left != 0 && worker_.is_chief(); --left) {
      for (ByteReader& reader : readers)
        Unpack(reader.Text(), !pass_through.empty(), parts_of_a_score, visit);
    }
  };
  ForEachBatch(records, with_labels, pass_through, [&](const data::Batch& batch) {
    network_.Predict(batch, weights_);
    outputs.Resize(batch.examples, schema_.outputs());
    kernels::Copy(network_.logits(), outputs.view());
    MatrixBuffer parts;
    if (explains)
      parts = Contributions(schema_, explained_label_, network_, batch, weights_, outputs.view());
    AppendArray(Pack(batch, outputs.view(), parts.view()), own);
    if (++batches == (worker_.size() == 1 ? 1 : kBatchesForAGather)) hand_in();
  });
  if (batches != 0) hand_in();
}

void Scorer::ForEachBatch(data::RecordStream& records, bool with_labels,
                          const std::vector<std::string>& pass_through,
                          FunctionRef<void(const data::Batch&)> visit) {
  data::RecordSource source(records, schema_,
                            {.batch = kExamplesForEachWorker * worker_.size(),
                             .lanes = worker_.size(),
                             .own_lanes = {worker_.rank(), worker_.rank() + 1},
                             .with_labels = with_labels,
                             .skip_bad_lines = reading_.skip_bad_lines,
                             .pass_through = pass_through},
                            pool_);
  UnknownIds unknown(manifest_.schema);
  while (const data::Batch* batch = source.Next()) {
    worker_.tables().Read(batch->tables, weights_, /*dense=*/false);
    unknown.Count(weights_);
    if (worker_.is_chief()) unknown.CheckSpelling(*batch, weights_, warned_tables_);
    ReportSkipped(*batch);
    visit(*batch);
  }
  if (worker_.is_chief() && warns_of_unknown_) unknown.Warn(warned_tables_);
}

// A packed score is its weight, its outputs, its labels, any contributions, and then any carried
// text with a zero byte.
std::string Scorer::Pack(const data::Batch& batch, ConstMatrix outputs,
                         ConstMatrix contributions) const {
  const ConstMatrix labels = batch.labels.view();
  std::vector<float> floats(1 + outputs.cols + schema_.targets.size() + contributions.cols);
  std::string bytes;
  for (size_t record = 0, i = 0; record < batch.examples + batch.skipped.size(); ++record) {
    if (std::ranges::binary_search(batch.skipped, record)) {
      std::ranges::fill(floats, NAN);
    } else {
      floats[0] = batch.WeightOf(i);
      float* const rest = std::copy_n(outputs[i], outputs.cols, &floats[1]);
      std::copy_n(labels[i], labels.cols, rest);
      std::copy_n(contributions[i++], contributions.cols, rest + schema_.targets.size());
    }
    bytes.append(reinterpret_cast<const char*>(floats.data()), floats.size() * sizeof(float));
    if (!batch.pass_through.empty()) (bytes += batch.pass_through[record]) += '\0';
  }
  return bytes;
}

void Scorer::Unpack(std::string_view bytes, bool has_pass_through, size_t contributions,
                    FunctionRef<void(const Score&)> visit) const {
  std::vector<float> floats(1 + schema_.outputs() + schema_.targets.size() + contributions);
  const size_t size = floats.size() * sizeof(float);
  while (bytes.size() >= size) {
    std::memcpy(floats.data(), bytes.data(), size);
    bytes.remove_prefix(size);
    const std::string_view pass_through = bytes.substr(0, has_pass_through ? bytes.find('\0') : 0);
    if (has_pass_through) bytes.remove_prefix(std::min(pass_through.size() + 1, bytes.size()));
    visit({.outputs = std::span(floats).subspan(1, schema_.outputs()),
           .labels = &floats[1 + schema_.outputs()],
           .weight = floats[0],
           .pass_through = pass_through,
           .contributions = std::span(floats).last(contributions)});
  }
}

checkpoint::Manifest OpenForScoring(const checkpoint::ModelDirectory& directory,
                                    store::Worker& worker) {
  return directory.Open([&](const checkpoint::Manifest& manifest) {
    worker.tables().Open(table::WithoutState(manifest.tables), directory.Tables(manifest),
                         worker.size());
  });
}

void ReportSkipped(const data::Batch& batch) {
  constexpr int kMostReports = 5;
  static std::atomic<int> reports = 0;
  if (!batch.skipped.empty() && reports < kMostReports) {
    ++reports;
    log::InfoOnce("skipping " + batch.first_fault);
  }
}

}  // namespace rowmill::eval
