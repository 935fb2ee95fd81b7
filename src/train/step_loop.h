// The loop of training. All that is not in this picture is a hook.
//
//   Source ──batch──▶    Stepper: forward, loss, backward   ──push──▶ ModelTables: update
//                          ▲                                           │
//                          └─────────── pull the next batch's rows ◀───┘

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "store/model_tables.h"
#include "train/stepper.h"

namespace rowmill::train {

struct FinishedStep {
  const data::Batch& batch;
  store::StepReport report;  // Of all the workers.
  // A hook sets this if the rows that were pulled for the next step no longer hold.
  bool must_pull_again = false;
};

class StepHook {
 public:
  virtual ~StepHook() = default;

  // May add to what this worker says with its gradients.
  virtual void BeforePush(const data::Batch& /*batch*/, store::Push& /*push*/) {}
  virtual void AfterStep(FinishedStep& /*step*/) {}
};

class StepLoop {
 public:
  // The loop counts each step in `state`, and advances `step`, which is that of the weights in the
  // tables. It then calls the hooks in order.
  StepLoop(Stepper& stepper, store::Worker& worker, TrainState& state, uint64_t& step,
           std::vector<StepHook*> hooks)
      : stepper_(stepper), worker_(worker), state_(state), step_(step), hooks_(std::move(hooks)) {}

  // Takes a step on each of the source's batches.
  void Run(data::Source& source);
  // How many this worker has trained on, in all passes.
  uint64_t own_examples() const { return own_examples_; }

 private:
  const data::Batch* Next(data::Source& source);
  store::Push Compute(const data::Batch& batch, const data::Batch* next);
  void Pull(const data::Batch& batch);
  store::StepReport Exchange(const store::Push& push, const data::Batch* next);
  void Count(const FinishedStep& finished);

  Stepper& stepper_;
  store::Worker& worker_;
  TrainState& state_;
  uint64_t& step_;
  const std::vector<StepHook*> hooks_;
  uint64_t own_examples_ = 0;
};

}  // namespace rowmill::train
