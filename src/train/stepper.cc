#include "train/stepper.h"

#include <utility>
#include <vector>

namespace rowmill::train {
namespace {

class CpuStepper final : public Stepper {
 public:
  CpuStepper(TrainingTask& task, store::Worker& worker, ThreadPool& pool)
      : task_(task),
        worker_(worker),
        network_(task.plan().Architecture(), pool, task.options().steps.ProductPrecision()),
        steps_dense_(worker.tables().is_local()) {}

  void BeginPass() override {
    has_packed_dense_ = false;
    if (steps_dense_) worker_.tables().Read(/*keys=*/{}, weights_);
  }

  void Pull(const data::Batch& batch, uint64_t /*step*/) override {
    const store::Pull pull = PullOf(batch);
    worker_.tables().Exchange(nullptr, &pull);
  }

  double Compute(const data::Batch& batch, const data::Batch* /*next*/, uint64_t number,
                 store::LabelStats& labels) override {
    nn::TrainingStep step = DescribeStep(task_.options().steps, worker_, number);
    if (steps_dense_) {
      step.update_dense = [this, number](size_t table, size_t first_row, ConstMatrix gradient) {
        worker_.tables().StepDense(table, first_row, gradient, number, weights_[table].view());
      };
      step.has_packed_dense = std::exchange(has_packed_dense_, true);
    }
    const bool is_for_clicks = network_.architecture().is_for_clicks();
    step.after_forward = [&] {
      labels = task_.LabelsOf(batch);
      if (is_for_clicks) task_.NotePredictions(batch, network_.logits());
    };
    if (is_for_clicks) return network_.Train(batch, weights_, step, gradients_);
    return network_.TrainLanes(static_cast<const nn::SampledBatch&>(batch), weights_, step,
                               gradients_);
  }

  store::StepReport Exchange(store::Push push, const data::Batch* next) override {
    push.gradients = gradients_;
    push.dense = !steps_dense_;
    if (next == nullptr) return worker_.tables().Exchange(&push, nullptr);
    const store::Pull pull = PullOf(*next);
    return worker_.tables().Exchange(&push, &pull);
  }

 private:
  store::Pull PullOf(const data::Batch& batch) {
    return {.keys = batch.tables, .dense = !steps_dense_, .weights = &weights_};
  }

  TrainingTask& task_;
  store::Worker& worker_;
  nn::Network network_;
  // Whether the dense weights are updated while the step is computed. See TrainingStep.
  const bool steps_dense_;
  bool has_packed_dense_ = false;
  std::vector<MatrixBuffer> weights_;
  std::vector<MatrixBuffer> gradients_;
};

}  // namespace

// Every example weighs the same, in a short last batch too.
nn::TrainingStep DescribeStep(const StepOptions& options, const store::Worker& worker,
                              uint64_t step) {
  const data::PassOptions pass = options.PassOf(worker);
  return {.scale = 1 / static_cast<float>(pass.batch),
          .random = Random(pass.seed, Purpose::kDropout, step - 1),
          .first_lane = pass.own_lanes.begin};
}

std::unique_ptr<Stepper> MakeCpuStepper(TrainingTask& task, store::Worker& worker,
                                        ThreadPool& pool) {
  return std::make_unique<CpuStepper>(task, worker, pool);
}

}  // namespace rowmill::train
