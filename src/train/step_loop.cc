#include "train/step_loop.h"

#include <cmath>
#include <utility>

#include "base/os/clock.h"

namespace rowmill {

StepLoop::StepLoop(TrainingTask& task, Worker& worker, uint64_t& step, std::vector<StepHook*> hooks)
    : task_(task),
      worker_(worker),
      step_(step),
      hooks_(std::move(hooks)),
      state_(task.plan().state) {}

void StepLoop::Run(Source& source) {
  const Batch* batch = Next(source);
  if (batch != nullptr) Exchange(nullptr, batch);
  while (batch != nullptr) {
    // Spilled rows are read for the next batch while this one is computed.
    const bool looks_ahead = worker_.tables().status().spilled_rows != 0;
    const Batch* next = looks_ahead ? Next(source) : nullptr;
    if (next != nullptr) worker_.tables().Prefetch(next->tables);

    Push push = Compute(*batch);
    for (StepHook* hook : hooks_) hook->BeforePush(*batch, push);
    if (!looks_ahead) next = Next(source);
    push.report.flags.more = next != nullptr;

    FinishedStep finished{.batch = *batch, .report = Exchange(&push, next)};
    ++step_;
    for (StepHook* hook : hooks_) hook->AfterStep(finished);
    if (finished.must_pull_again && next != nullptr) Exchange(nullptr, next);
    batch = next;
  }
}

const Batch* StepLoop::Next(Source& source) {
  const ScopedTimer timer(state_.time.reading);
  return source.Next();
}

Push StepLoop::Compute(const Batch& batch) {
  const ScopedTimer timer(state_.time.computing);
  const StepOptions& options = task_.options().steps;
  const auto lanes = static_cast<uint32_t>(options.lanes.value());
  // Every example weighs the same, in a short last batch too.
  const TrainingStep step{
      .scale = 1 / static_cast<float>(options.batch.value()),
      .random = Random(static_cast<uint64_t>(options.seed.value()), Purpose::kDropout, step_),
      .first_lane = LanesOf(worker_.rank(), worker_.size(), lanes).begin};
  const double loss = task_.Train(batch, weights_, step, gradients_);
  if (std::isnan(loss)) {
    throw Error(
        "training has diverged: at step {} the loss or a gradient is not finite. Lower --lr or "
        "--dense-lr, or set --clip",
        step_ + 1);
  }
  const StepStats stats{.examples = batch.examples,
                        .skipped = batch.skipped.size(),
                        .loss = loss,
                        .labels = task_.LabelsOf(batch)};
  return {
      .step = step_ + 1, .keys = batch.tables, .gradients = gradients_, .report = {.stats = stats}};
}

StepReport StepLoop::Exchange(const Push* push, const Batch* next) {
  const ScopedTimer timer(state_.time.tables);
  if (next == nullptr) return worker_.tables().Exchange(push, nullptr);
  const Pull pull{.keys = next->tables, .weights = &weights_};
  return worker_.tables().Exchange(push, &pull);
}

}  // namespace rowmill
