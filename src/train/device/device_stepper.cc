#include "train/device/device_stepper.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "base/text.h"
#include "base/trace.h"
#include "kernels/elementwise.h"
#include "nn/counts.h"
#include "nn/lowering/step_feed.h"
#include "train/device/row_traffic.h"

namespace rowmill::train {
namespace {

// Null if rows can be cached.
const char* ObstacleToCache(std::span<const table::TableSpec> specs, store::ModelTables& tables) {
  if (!tables.is_local()) return "the tables are on servers";
  if (tables.can_spill()) return "rows may spill";
  for (const table::TableSpec& spec : specs) {
    if (spec.storage.eviction.is_on()) return "rows may be evicted";
    if (spec.storage.type != kernels::RowType::kFp32) return "rows are narrower than fp32";
  }
  return nullptr;
}

StepLayout::Settings SettingsFor(TrainingTask& task, store::Worker& worker,
                                 const WorkerDevice& own) {
  RunPlan& plan = task.plan();
  const StepOptions& steps = task.options().steps;
  StepLayout::Settings settings{.keeps_dense = own.keeps_dense,
                                .scale = DescribeStep(steps, worker, 1).scale,
                                .precision = steps.ProductPrecision()};
  std::string line = "computing on " + own.device->Report().name;
  if (const char* obstacle = ObstacleToCache(plan.manifest.tables, worker.tables())) {
    if (own.cache_bytes > 0U)
      plan.warnings.push_back(fmt::format("--device-cache has no effect, since {}", obstacle));
  } else {
    settings.cache_bytes = own.cache_bytes.value_or(own.device->SpareBytes());
    line += fmt::format(", with {} for rows", FormatBytes(settings.cache_bytes));
  }
  plan.description.push_back(line + (own.keeps_dense ? "" : "; dense weights stay on the servers"));
  return settings;
}

size_t CountTablesOfIds(std::span<const table::TableSpec> specs) {
  return static_cast<size_t>(std::ranges::count_if(specs, [](const table::TableSpec& spec) {
    return !spec.is_dense() && spec.optimizer.rule != kernels::Rule::kCount;
  }));
}

class DeviceStepper final : public Stepper {
 public:
  DeviceStepper(TrainingTask& task, store::Worker& worker, const WorkerDevice& own,
                ThreadPool& pool)
      : task_(task),
        model_(task.plan().Architecture()),
        specs_(task.plan().manifest.tables),
        worker_(worker),
        tables_(worker.tables()),
        device_(*own.device),
        keeps_dense_(own.keeps_dense),
        pool_(pool),
        layout_(model_, specs_, SettingsFor(task, worker, own)),
        traffic_(layout_, CountTablesOfIds(specs_), tables_, device_, pool),
        pulled_(specs_.size()),
        gradients_(specs_.size()) {
    device_.Load(layout_.Describe());
  }

  void BeginPass() override {
    traffic_.BeginPass();
    ForEachKeptDenseTable(
        [&](size_t group, size_t table) { device_.Write(group, tables_.ReadDense(table).view()); });
  }

  void Pull(const data::Batch& batch, uint64_t step) override {
    SendEarly(current_, batch, step, nullptr);
    if (!tables_.is_local()) {
      const store::Pull pull = PullOf(batch);
      tables_.Exchange(nullptr, &pull);
    }
    SendLate(current_);
  }

  double Compute(const data::Batch& batch, const data::Batch* next, uint64_t step,
                 store::LabelStats& labels) override {
    is_written_back_ = false;
    ThreadPool::Job running =
        driver_.Start("device step", [this] { result_ = device_.Run(current_); });
    if (next != nullptr) SendEarly(1 - current_, *next, step + 1, &steps_[current_].rows);
    labels = task_.LabelsOf(batch);
    if (model_.has_counts()) {
      MatrixBuffer& increments = gradients_[model_.counts_table()];
      increments.Resize(batch.tables.back().keys.size(), specs_[model_.counts_table()].width);
      nn::SumCounts(model_, batch, pool_, increments.view());
    }
    try {
      running.Wait();
    } catch (const PeerLost&) {
      worker_.AwaitOthers(/*can_catch_up=*/false);  // The cluster knows why, and may recover.
      throw;
    }
    task_.NotePredictions(batch, result_.logits);
    return result_.loss;
  }

  store::StepReport Exchange(store::Push push, const data::Batch* next) override {
    streamed_.resize(push.keys.size());
    traffic_.TakeGradients(steps_[current_].rows, result_, push.keys, streamed_, gradients_);
    if (model_.has_counts()) streamed_.back() = push.keys.back();
    ForEachStreamedDenseTable([&](size_t array, size_t table) {
      gradients_[table].Resize(specs_[table].dense_rows, specs_[table].width);
      kernels::Copy(result_.gradients[array], gradients_[table].view());
    });
    push.keys = streamed_;
    push.gradients = gradients_;
    push.dense = !keeps_dense_;
    push.was_pulled = !tables_.is_local();

    const bool pulls = next != nullptr && !tables_.is_local();
    const store::Pull pull = pulls ? PullOf(*next) : store::Pull();
    const store::StepReport report = tables_.Exchange(&push, pulls ? &pull : nullptr);
    current_ = 1 - current_;
    if (next != nullptr) SendLate(current_);
    return report;
  }

  void WriteBack() override {
    if (std::exchange(is_written_back_, true)) return;
    const trace::Event event("write back");
    traffic_.WriteBackAll();
    if (!worker_.is_chief()) return;
    ForEachKeptDenseTable([&](size_t group, size_t table) {
      std::vector<int32_t> all(specs_[table].dense_rows);
      std::iota(all.begin(), all.end(), 0);
      tables_.WriteDense(table, device_.Read(group, all));
    });
  }

  void EndPass() override {
    WriteBack();
    if (keeps_dense_) worker_.AwaitOthers(/*can_catch_up=*/false);
  }

 private:
  struct StagedStep {
    nn::TrainingStep step;
    RowPlan rows;
    std::optional<nn::StepFeed> feed;
    Device::Stage stage;
  };

  void SendEarly(size_t stage, const data::Batch& batch, uint64_t step, const RowPlan* running) {
    const trace::Event event("send early");
    StagedStep& own = steps_[stage];
    own.step = DescribeStep(task_.options().steps, worker_, step);
    own.rows.places.resize(CountTablesOfIds(specs_));
    const nn::StepFeed& feed =
        own.feed.emplace(layout_.program(), batch, own.step, own.rows.places);
    std::vector<size_t> sizes;
    std::vector<size_t> rows;
    layout_.Measure(feed.sizes(), sizes, rows);
    traffic_.Plan(batch.tables, running, own.rows, sizes, rows);
    own.stage = device_.Prepare(stage, sizes, rows);
    traffic_.Place(own.rows, own.stage);
    traffic_.Fill(own.rows, kEarly, own.stage, pulled_);
    feed.Fill(own.stage.arrays, pool_);
    layout_.SetRates(step, own.stage.arrays);
    device_.Send(stage, /*late=*/false);
  }

  void SendLate(size_t stage) {
    const trace::Event event("send late");
    StagedStep& own = steps_[stage];
    traffic_.WriteBackLeaving();
    traffic_.Fill(own.rows, kLate, own.stage, pulled_);
    if (model_.has_counts())
      own.feed.value().FillFromCounts(CountsOf(own.rows.keys.back()), own.stage.arrays, pool_);
    ForEachStreamedDenseTable([&](size_t array, size_t table) {
      const ConstMatrix weights = pulled_[table].view();
      kernels::Copy(weights,
                    {static_cast<float*>(own.stage.arrays[array]), weights.rows, weights.cols});
    });
    device_.Send(stage, /*late=*/true);
  }

  ConstMatrix CountsOf(const table::KeyList& list) {
    const size_t table = model_.counts_table();
    if (!tables_.is_local()) return pulled_[table].view();
    pulled_[table].Resize(list.keys.size(), specs_[table].width);
    tables_.Use(table, [&](table::Table& host) { host.Read(list.keys, pulled_[table].view()); });
    return pulled_[table].view();
  }

  store::Pull PullOf(const data::Batch& batch) {
    return {.keys = batch.tables, .dense = !keeps_dense_, .weights = &pulled_};
  }

  void ForEachKeptDenseTable(FunctionRef<void(size_t group, size_t table)> visit) const {
    for (size_t i = 0; i < layout_.groups().size() && keeps_dense_; ++i) {
      const WeightGroup& group = layout_.groups()[i];
      if (group.spec->is_dense()) visit(i, group.tables[0]);
    }
  }

  void ForEachStreamedDenseTable(FunctionRef<void(size_t array, size_t table)> visit) const {
    for (const WeightGroup& group : layout_.groups()) {
      if (group.spec->is_dense() && !keeps_dense_) visit(group.streamed[0], group.tables[0]);
    }
  }

  TrainingTask& task_;
  const nn::Architecture model_;
  const std::vector<table::TableSpec> specs_;
  store::Worker& worker_;
  store::ModelTables& tables_;
  Device& device_;
  const bool keeps_dense_;
  ThreadPool& pool_;
  const StepLayout layout_;
  RowTraffic traffic_;

  std::array<StagedStep, 2> steps_;
  size_t current_ = 0;  // The stage of the step that runs next, or is running.
  Device::Result result_;
  bool is_written_back_ = true;
  std::vector<MatrixBuffer> pulled_;
  std::vector<table::KeyList> streamed_;
  std::vector<MatrixBuffer> gradients_;
  // Its other thread waits for the device, whatever --threads is.
  ThreadPool driver_{2};
};

}  // namespace

std::unique_ptr<Stepper> MakeDeviceStepper(TrainingTask& task, store::Worker& worker,
                                           const WorkerDevice& device, ThreadPool& pool) {
  return std::make_unique<DeviceStepper>(task, worker, device, pool);
}

}  // namespace rowmill::train
