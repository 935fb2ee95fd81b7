#include "train/step_loop.h"

#include <cmath>

#include "base/os/clock.h"
#include "base/trace.h"

namespace rowmill::train {

void StepLoop::Run(data::Source& source) {
  const data::Batch* batch = Next(source);
  if (batch == nullptr) return;
  stepper_.BeginPass();
  Pull(*batch);
  while (batch != nullptr) {
    // The source may fail or be interrupted, so it is asked before the step changes any weight.
    const data::Batch* next = Next(source);
    if (next != nullptr && worker_.tables().status().spilled_rows != 0)
      worker_.tables().Prefetch(next->tables);

    store::Push push = Compute(*batch, next);
    for (StepHook* hook : hooks_) hook->BeforePush(*batch, push);
    push.report.flags.more = next != nullptr;

    FinishedStep finished{.batch = *batch, .report = Exchange(push, next)};
    Count(finished);
    for (StepHook* hook : hooks_) hook->AfterStep(finished);
    if (finished.must_pull_again && next != nullptr) Pull(*next);
    batch = next;
  }
  const ScopedTimer timer(state_.time.tables);
  stepper_.EndPass();
}

const data::Batch* StepLoop::Next(data::Source& source) {
  const ScopedTimer timer(state_.time.reading);
  return source.Next();
}

store::Push StepLoop::Compute(const data::Batch& batch, const data::Batch* next) {
  const trace::Event event("compute");
  const ScopedTimer timer(state_.time.computing);
  store::LabelStats labels;
  const double loss = stepper_.Compute(batch, next, step_ + 1, labels);
  if (std::isnan(loss)) {
    throw Error(
        "training has diverged: at step {} the loss or a gradient is not finite. Lower --lr or "
        "--dense-lr, or set --clip",
        step_ + 1);
  }
  const store::StepStats stats{
      .examples = batch.examples, .skipped = batch.skipped.size(), .loss = loss, .labels = labels};
  return {.step = step_ + 1, .keys = batch.tables, .report = {.stats = stats}};
}

void StepLoop::Pull(const data::Batch& batch) {
  const trace::Event event("exchange");
  const ScopedTimer timer(state_.time.tables);
  stepper_.Pull(batch, step_ + 1);
}

store::StepReport StepLoop::Exchange(const store::Push& push, const data::Batch* next) {
  const trace::Event event("exchange");
  const ScopedTimer timer(state_.time.tables);
  return stepper_.Exchange(push, next);
}

void StepLoop::Count(const FinishedStep& finished) {
  const data::Batch& batch = finished.batch;
  ++step_;
  state_.CountStep(finished.report.stats);
  own_examples_ += batch.examples;
  if (batch.mark.records > state_.furthest.records) state_.furthest = batch.mark;
  eval::ReportSkipped(batch);
}

}  // namespace rowmill::train
