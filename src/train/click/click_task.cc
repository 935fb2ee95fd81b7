#include "train/click/click_task.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/math.h"
#include "base/text.h"
#include "data/batch/record_source.h"
#include "data/dataset/epochs.h"
#include "data/source/record_sample.h"
#include "train/click/click_plan.h"
#include "train/training_task.h"

namespace rowmill::train {
namespace {

class ClickTask final : public TrainingTask {
 public:
  ClickTask(ClickPlan plan, store::Worker& worker, ThreadPool& pool)
      : plan_(std::move(plan)),
        is_chief_(worker.is_chief()),
        every_pass_(plan_.options.steps.PassOf(worker)),
        pool_(pool),
        scorer_(plan_.manifest, plan_.options.reading, worker, pool) {
    every_pass_.skip_bad_lines = plan_.options.reading.skip_bad_lines;
  }

  RunPlan& plan() override { return plan_; }
  const RunOptions& options() const override { return plan_.options; }
  std::string InputName() const override { return plan_.input->files().front().name(); }

  Stopping::Facts StoppingFacts() const override {
    return {.fixed_epochs = plan_.options.steps.FixedEpochs(),
            .records = plan_.state.records,
            .can_repeat = plan_.input->dataset() != nullptr,
            .has_validation = !plan_.valid.empty(),
            .can_restart = plan_.can_restart(),
            .rewinds = !plan_.rewound_tables.empty()};
  }

  void MakePass(data::PassOptions pass, FunctionRef<void(data::Source&)> train) override {
    const data::Schema& schema = plan_.manifest.schema;
    pass.skip_bad_lines = plan_.options.reading.skip_bad_lines;
    if (pass.portion == data::Portion::kHeldOut) {
      data::RecordSource source(epochs().HeldOut(), schema, pass, pool_);
      return train(source);
    }
    if (plan_.input->dataset() != nullptr) return train(*epochs().Start(pass));

    data::RecordReader& reader = plan_.input->OpenReader();
    reader.Expect(plan_.state.furthest);
    reader.SkipTo(plan_.state.records_before_pause);
    {
      data::RecordSource source(reader, schema, pass, pool_);
      train(source);
    }
    plan_.state.furthest = reader.mark();
    if (!reader.is_paused()) plan_.input->CloseReader();
  }

  // Each example as it was predicted before it was learnt from.
  void NotePredictions(const data::Batch& batch, ConstMatrix outputs) override {
    constexpr size_t kRecentFloats = 3 << 15;
    if (!is_chief_) return;
    const ConstMatrix labels = batch.labels.view();
    const size_t width = 1 + outputs.cols + labels.cols;
    for (size_t i = 0; i < batch.examples; ++i, next_recent_ += width) {
      if (next_recent_ >= kRecentFloats) next_recent_ = 0;
      if (next_recent_ == recent_.size()) recent_.resize(next_recent_ + width);
      float* example = &recent_[next_recent_];
      *example++ = batch.WeightOf(i);
      for (size_t c = 0; c < outputs.cols; ++c) *example++ = outputs[i][c];
      for (size_t c = 0; c < labels.cols; ++c) *example++ = labels[i][c];
    }
  }

  store::LabelStats LabelsOf(const data::Batch& batch) const override {
    const ConstMatrix labels = batch.labels.view();
    store::LabelStats stats;
    for (size_t column = 0; column < labels.cols; ++column) {
      const data::Target& target = plan_.manifest.schema.targets[column];
      const double guess = Log(static_cast<double>(std::max<size_t>(target.outputs(), 2)));
      for (size_t i = 0; i < batch.examples; ++i) {
        const float label = labels[i][column];
        if (std::isnan(label)) continue;
        if (column == 0) stats.Add(label);
        // A regression's labels are scaled to a spread of 1, but later ones may lie far outside
        // that.
        const double loss =
            target.task == data::Task::kRegression ? (1 + double{label} * label) / 2 : guess;
        stats.chance_loss += loss * target.share * batch.WeightOf(i);
      }
    }
    return stats;
  }

  data::PipePauses* pipe() override { return plan_.input->pipe(); }
  std::optional<eval::Metrics> Progressive() override { return Recent(); }

  eval::Evaluation Validate() override {
    // An update's baseline is measured before it has learnt any new column.
    scorer_.set_warns_of_unknown(plan_.state.examples != 0);
    if (!plan_.valid.empty()) return {scorer_.Evaluate(plan_.valid, true).metrics};
    return scorer_.Evaluate(epochs().HeldOut());
  }

  bool HasTest() const override { return !plan_.test.empty(); }
  eval::Metrics Test() override { return scorer_.Evaluate(plan_.test).metrics; }

  // The model goes on to learn the held-out examples, so their rows are kept as they are now.
  void KeepForReport() override {
    if (HasTest() || !ExplainsColumns()) return;
    if (!explained_records_) {
      explained_records_ = plan_.valid.empty()
                               ? data::DrawFrom(epochs().LastHeldOut(), ExamplesToExplain())
                               : scorer_.Draw(plan_.valid, ExamplesToExplain());
    }
    scorer_.LookUp(explained_records_->records, explained_.emplace());
  }

  ReportExtras ForReport() override {
    ReportExtras extras{.recent = Recent()};
    for (const data::InputFile& file : plan_.input->files()) {
      extras.inputs.push_back(file.name() + (file.is_pipe ? "" : ", " + FormatBytes(file.bytes)));
    }
    if (HasTest() && data::CanReread(plan_.test) && ExplainsColumns())
      scorer_.LookUp(scorer_.Draw(plan_.test, ExamplesToExplain()).records, explained_.emplace());
    if (explained_)
      extras.importance = scorer_.Explain(*explained_, !HasTest() && plan_.valid.empty());
    return extras;
  }

 private:
  // Each column costs a pass over the examples, which must stay small beside the training.
  bool ExplainsColumns() const {
    constexpr size_t kMostFields = 200;
    return plan_.manifest.architecture.fields.size() <= kMostFields;
  }
  size_t ExamplesToExplain() const {
    return std::clamp<uint64_t>(plan_.state.examples / plan_.manifest.architecture.fields.size(),
                                1024, 4096);
  }

  eval::Metrics Recent() const {
    const data::Schema& schema = plan_.manifest.schema;
    const size_t outputs = schema.outputs();
    eval::ModelScores scores(schema, plan_.manifest.architecture.objectives);
    for (size_t at = 0; at < recent_.size(); at += 1 + outputs + schema.targets.size())
      scores.Add({&recent_[at + 1], outputs}, &recent_[at + 1 + outputs], recent_[at]);
    return scores.Summarise();
  }

  // A finished run that is resumed needs none.
  data::Epochs& epochs() {
    if (epochs_) return *epochs_;
    const StepOptions& steps = plan_.options.steps;
    const table::Storage storage = StorageOptions(plan_.options.storage).Complete();
    return epochs_.emplace(
        *plan_.input->dataset(), plan_.manifest.schema,
        data::Epochs::Options{.pass = every_pass_,
                              .by_files = steps.shard == "files",
                              .hold_out = plan_.state.hold_out,
                              .skips_repeats = !steps.FixedEpochs(),
                              .has_later_epochs = steps.FixedEpochs() != plan_.state.epoch + 1,
                              .repeats_names = storage.min_count > 1 || storage.eviction.is_on()},
        pool_);
  }

  ClickPlan plan_;
  bool is_chief_;
  data::PassOptions every_pass_;
  ThreadPool& pool_;
  eval::Scorer scorer_;
  std::optional<data::Epochs> epochs_;
  std::optional<data::RecordList> explained_records_;
  std::optional<eval::ImportanceSample> explained_;
  std::vector<float> recent_;  // A ring of examples: the weight, the outputs and the labels.
  size_t next_recent_ = 0;
};

}  // namespace

TrainResult Train(const TrainOptions& options, store::Worker& worker, io::FileSystem& files,
                  ThreadPool& pool, const WorkerDevice& device) {
  const auto plan = [&](const checkpoint::ModelDirectory& out) {
    return std::make_unique<ClickTask>(PlanClicks(options, out, worker, pool), worker, pool);
  };
  return PlanAndTrain(options.out, plan, worker, files, pool, device);
}

}  // namespace rowmill::train
