#include <algorithm>
#include <cmath>
#include <utility>

#include "base/math.h"
#include "data/lane_file_source.h"
#include "model/network.h"
#include "train/click_plan.h"
#include "train/packed_step.h"
#include "train/trainer.h"
#include "train/workload.h"

namespace rowmill {
namespace {

class ClickWorkload final : public Workload {
 public:
  // Without a `device` it trains on the CPU. It always evaluates there.
  ClickWorkload(ClickPlan plan, Team& team, ThreadPool& pool, Device* device)
      : plan_(std::move(plan)),
        is_chief_(team.is_chief()),
        pool_(pool),
        device_(device),
        network_(plan_.manifest.architecture, pool, plan_.options.steps.ProductPrecision()),
        scorer_(plan_.manifest, plan_.options.reading, team, pool) {
    if (device == nullptr) return;
    device->Load(plan_.manifest.architecture, plan_.options.steps.ProductPrecision());
    plan_.description.push_back("computing on " + device->Report().name);
  }

  RunPlan& plan() override { return plan_; }
  const RunOptions& options() const override { return plan_.options; }
  std::string InputName() const override { return plan_.data.front().name(); }

  Stopping::Facts StoppingFacts() const override {
    return {plan_.options.steps.FixedEpochs(), plan_.state.records,
            CanReread(plan_.data) && (!shards_files() || !plan_.valid.empty()),
            !plan_.valid.empty(), plan_.can_restart()};
  }

  void MakePass(PassOptions pass, FunctionRef<void(Source&)> train) override {
    const ReadOptions& reading = plan_.options.reading;
    const Schema& schema = plan_.manifest.schema;
    pass.skip_bad_lines = reading.skip_bad_lines;
    if (shards_files()) {
      plan_.reader.reset();
      LaneFileSource source(plan_.data, reading, schema, pass, pool_);
      return train(source);
    }
    if (pass.portion == Portion::kHeldOut) {
      RecordSource source(HeldOut(), schema, pass, pool_);
      return train(source);
    }
    if (pass.portion == Portion::kNotHeldOut && held_out_.size() == 0) pass.held_out = &held_out_;
    if (plan_.reader == nullptr)
      plan_.reader = std::make_unique<RecordReader>(plan_.data, reading, schema.Names());
    RecordReader& reader = *plan_.reader;
    reader.Expect(plan_.state.furthest);
    reader.SkipTo(plan_.state.records_before_pause);
    {
      RecordSource source(reader, schema, pass, pool_);
      train(source);
    }
    plan_.state.furthest = reader.mark();
    if (!reader.is_paused()) plan_.reader.reset();
  }

  double Train(const Batch& batch, std::span<const MatrixBuffer> weights, float scale,
               std::vector<MatrixBuffer>& gradients) override {
    if (device_ != nullptr && batch.examples != 0)
      return TrainOnDevice(batch, weights, scale, gradients);
    const double loss = network_.Train(batch, weights, scale, gradients);
    if (is_chief_) Remember(batch, network_.logits());
    return loss;
  }

  LabelStats LabelsOf(const Batch& batch) const override {
    const Target& target = plan_.manifest.schema.target;
    const ConstMatrix labels = batch.labels.view();
    const double guess = Log(static_cast<double>(std::max<size_t>(target.outputs(), 2)));
    LabelStats stats;
    for (size_t i = 0; i < batch.examples; ++i) {
      const float label = labels[i][0];
      stats.Add(label);
      // A regression's labels are scaled to a spread of 1, but later ones may lie far outside that.
      const double loss =
          target.task == Task::kRegression ? (1 + double{label} * label) / 2 : guess;
      stats.chance_loss += batch.weights.empty() ? loss : loss * batch.weights[i];
    }
    return stats;
  }

  PipePauses* pipe() override { return plan_.pipe.get(); }
  std::optional<Metrics> Progressive() override { return ForReport().recent; }

  Evaluation Judge() override {
    if (!plan_.valid.empty()) return {scorer_.Evaluate(plan_.valid, true).metrics};
    return scorer_.Evaluate(HeldOut());
  }

  bool HasTest() const override { return !plan_.test.empty(); }
  Metrics Test() override { return scorer_.Evaluate(plan_.test).metrics; }

  ReportExtras ForReport() override {
    const Target& target = plan_.manifest.schema.target;
    const size_t outputs = target.outputs();
    Scores scores(plan_.manifest.architecture.objective, target.center, target.spread);
    for (size_t at = 0; at < recent_.size(); at += outputs + 2)
      scores.Add({&recent_[at], outputs}, recent_[at + outputs], recent_[at + outputs + 1]);
    return {scores.Summarise()};
  }

 private:
  bool shards_files() const { return plan_.options.steps.shard == "files"; }

  // A run that is resumed after its search for the best epoch has not met them yet.
  RecordStream& HeldOut() {
    if (held_out_.size() == 0) {
      RecordReader reader(plan_.data, plan_.options.reading, plan_.manifest.schema.Names());
      CollectHeldOut(reader, static_cast<uint64_t>(plan_.options.steps.seed.value()), held_out_);
    }
    held_out_.Rewind();
    return held_out_;
  }

  double TrainOnDevice(const Batch& batch, std::span<const MatrixBuffer> weights, float scale,
                       std::vector<MatrixBuffer>& gradients) {
    const PackedStep step(plan_.manifest.architecture, batch, weights, pool_);
    const Device::Result result = device_->Train(step, scale);
    const bool finite = step.Unpack(result.row_gradients, result.dense_gradients, gradients);
    if (is_chief_) Remember(batch, result.logits);
    return finite && std::isfinite(result.loss) ? result.loss : std::nan("");
  }

  // Each example as it was predicted before it was learnt from.
  void Remember(const Batch& batch, ConstMatrix outputs) {
    constexpr size_t kRecentFloats = 3 << 15;
    const size_t width = outputs.cols + 2;
    for (size_t i = 0; i < batch.examples; ++i, next_recent_ += width) {
      if (next_recent_ >= kRecentFloats) next_recent_ = 0;
      if (next_recent_ == recent_.size()) recent_.resize(next_recent_ + width);
      float* example = &recent_[next_recent_];
      for (size_t c = 0; c < outputs.cols; ++c) *example++ = outputs[i][c];
      example[0] = batch.labels.view()[i][0];
      example[1] = batch.weights.empty() ? 1 : batch.weights[i];
    }
  }

  ClickPlan plan_;
  bool is_chief_;
  ThreadPool& pool_;
  Device* device_;
  Network network_;
  Scorer scorer_;
  StoredRecords held_out_;
  std::vector<float> recent_;  // A ring of examples: the outputs, the label and the weight.
  size_t next_recent_ = 0;
};

}  // namespace

TrainResult Train(const TrainOptions& options, Team& team, FileSystem& files, ThreadPool& pool,
                  const DeviceOptions& device) {
  const std::unique_ptr<Device> opened = OpenDevice(device, team.rank());
  const auto plan = [&](const ModelDirectory& out) {
    return std::make_unique<ClickWorkload>(PlanClicks(options, out), team, pool, opened.get());
  };
  TrainResult result = RunLoop(options.out, plan, team, files, pool);
  if (opened != nullptr) result.device = opened->Report();
  return result;
}

}  // namespace rowmill
