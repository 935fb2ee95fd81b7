#include "train/scorer.h"

#include <atomic>
#include <cmath>
#include <cstring>
#include <string>
#include <utility>

#include "base/interrupt.h"
#include "base/log.h"
#include "data/record_reader.h"
#include "data/record_source.h"
#include "model/loss.h"

namespace rowmill {
namespace {

constexpr size_t kExamplesForEachWorker = 1024;

}  // namespace

Scorer::Scorer(const Manifest& manifest, ReadOptions reading, Team& team, ThreadPool& pool)
    : manifest_(manifest),
      reading_(std::move(reading)),
      team_(team),
      pool_(pool),
      network_(manifest.architecture, pool) {}

void Scorer::Predict(const std::vector<InputFile>& files, FunctionRef<void(float)> emit) {
  RecordReader reader(files, reading_, manifest_.schema.Names());
  Run(reader, false, [&](Score score) { emit(Probability(score.logit)); });
}

Evaluation Scorer::Evaluate(const std::vector<InputFile>& files) {
  RecordReader reader(files, reading_, manifest_.schema.Names());
  Evaluation evaluation = Evaluate(reader);
  if (evaluation.metrics.examples == 0)
    throw InputError("{}: there are no examples", files.front().name());
  return evaluation;
}

Evaluation Scorer::Evaluate(RecordStream& records) {
  Scores scores;
  uint64_t skipped = 0;
  Run(records, true, [&](Score score) {
    if (std::isnan(score.label)) {
      ++skipped;
    } else if (std::isfinite(score.logit)) {
      scores.Add(score.logit, score.label);
    } else {
      throw Error(
          "the model has diverged: a prediction is not finite. Lower --lr or --dense-lr, or set "
          "--clip");
    }
  });
  return {scores.Summarise(), skipped};
}

void Scorer::Run(RecordStream& records, bool with_labels, FunctionRef<void(Score)> visit) {
  std::vector<MatrixBuffer> weights;
  const Pull dense{.absent = Absent::kZero, .weights = &weights};
  team_.Exchange(nullptr, &dense);
  network_.SetDenseWeights(weights);

  RecordSource source(records, manifest_.schema,
                      {.batch = kExamplesForEachWorker * team_.size(),
                       .lanes = team_.size(),
                       .own_lanes = {team_.rank(), team_.rank() + 1},
                       .with_labels = with_labels,
                       .skip_bad_lines = reading_.skip_bad_lines},
                      pool_);
  std::vector<Score> scores;
  while (const Batch* batch = source.Next()) {
    const Pull rows{batch->tables, false, Absent::kZero, &weights};
    team_.Exchange(nullptr, &rows);
    network_.Predict(*batch, weights);
    scores.clear();
    for (size_t i = 0; i < batch->examples; ++i) {
      scores.push_back({network_.logits()[i][0], with_labels ? batch->labels.view()[i][0] : 0});
    }
    for (const uint32_t place : batch->skipped) scores.insert(scores.begin() + place, {NAN, NAN});
    ReportSkipped(*batch);

    // A last byte asks everyone to stop, so that they do so after the same batch.
    std::string mine(reinterpret_cast<const char*>(scores.data()), scores.size() * sizeof(Score));
    if (InterruptRequested()) mine += '!';
    for (const std::string& part : team_.AllGather(std::move(mine))) {
      if (part.size() % sizeof(Score) != 0) throw Interrupted("interrupted");
      for (size_t at = 0; at < part.size(); at += sizeof(Score)) {
        Score score;
        std::memcpy(&score, &part[at], sizeof score);
        visit(score);
      }
    }
  }
}

Manifest OpenForScoring(const ModelDirectory& directory, Team& team) {
  return directory.Open([&](const Manifest& manifest) {
    std::vector<TableSpec> stateless = manifest.tables;
    for (TableSpec& table : stateless) table.optimizer.rule = kernels::Rule::kSgd;
    team.Open(stateless, directory.Tables(manifest), team.size());
  });
}

void ReportSkipped(const Batch& batch) {
  constexpr int kMostReports = 5;
  static std::atomic<int> reports = 0;
  if (!batch.skipped.empty() && reports < kMostReports) {
    ++reports;
    log::InfoOnce("skipping " + batch.first_fault);
  }
}

}  // namespace rowmill
