#include "train/step_loop.h"

#include <cmath>
#include <utility>

#include "base/os/clock.h"
#include "base/trace.h"

namespace rowmill::train {

StepLoop::StepLoop(TrainingTask& task, store::Worker& worker, uint64_t& step,
                   std::vector<StepHook*> hooks)
    : task_(task),
      worker_(worker),
      step_(step),
      hooks_(std::move(hooks)),
      state_(task.plan().state),
      steps_dense_(worker.tables().is_local() && task.trains_on_the_cpu()) {}

void StepLoop::Run(data::Source& source) {
  const data::Batch* batch = Next(source);
  if (batch == nullptr) return;
  if (steps_dense_) {
    const store::Pull dense{.absent = table::Absent::kZero, .weights = &weights_};
    worker_.tables().Exchange(nullptr, &dense);
  }
  Exchange(nullptr, batch);
  for (bool is_first = true; batch != nullptr; is_first = false) {
    // The source may fail or be interrupted, so it is asked before the step changes any weight.
    const data::Batch* next = Next(source);
    if (next != nullptr && worker_.tables().status().spilled_rows != 0)
      worker_.tables().Prefetch(next->tables);

    store::Push push = Compute(*batch, is_first);
    for (StepHook* hook : hooks_) hook->BeforePush(*batch, push);
    push.report.flags.more = next != nullptr;

    FinishedStep finished{.batch = *batch, .report = Exchange(&push, next)};
    ++step_;
    for (StepHook* hook : hooks_) hook->AfterStep(finished);
    if (finished.must_pull_again && next != nullptr) Exchange(nullptr, next);
    batch = next;
  }
}

const data::Batch* StepLoop::Next(data::Source& source) {
  const ScopedTimer timer(state_.time.reading);
  return source.Next();
}

store::Push StepLoop::Compute(const data::Batch& batch, bool is_first) {
  const trace::Event event("compute");
  const ScopedTimer timer(state_.time.computing);
  const StepOptions& options = task_.options().steps;
  const auto lanes = static_cast<uint32_t>(options.lanes.value());
  // Every example weighs the same, in a short last batch too.
  nn::TrainingStep step{
      .scale = 1 / static_cast<float>(options.batch.value()),
      .random = Random(static_cast<uint64_t>(options.seed.value()), Purpose::kDropout, step_),
      .first_lane = LanesOf(worker_.rank(), worker_.size(), lanes).begin};
  if (steps_dense_) {
    step.update_dense = [this](size_t table, size_t first_row, ConstMatrix gradient) {
      worker_.tables().StepDense(table, first_row, gradient, step_ + 1, weights_[table].view());
    };
    step.has_packed_dense = !is_first;
  }
  store::LabelStats labels;
  step.after_forward = [&] { labels = task_.LabelsOf(batch); };
  const double loss = task_.Train(batch, weights_, step, gradients_);
  if (std::isnan(loss)) {
    throw Error(
        "training has diverged: at step {} the loss or a gradient is not finite. Lower --lr or "
        "--dense-lr, or set --clip",
        step_ + 1);
  }
  const store::StepStats stats{
      .examples = batch.examples, .skipped = batch.skipped.size(), .loss = loss, .labels = labels};
  return {.step = step_ + 1,
          .keys = batch.tables,
          .gradients = gradients_,
          .report = {.stats = stats},
          .dense = !steps_dense_};
}

store::StepReport StepLoop::Exchange(const store::Push* push, const data::Batch* next) {
  const trace::Event event("exchange");
  const ScopedTimer timer(state_.time.tables);
  if (next == nullptr) return worker_.tables().Exchange(push, nullptr);
  const store::Pull pull{.keys = next->tables, .dense = !steps_dense_, .weights = &weights_};
  return worker_.tables().Exchange(push, &pull);
}

}  // namespace rowmill::train
