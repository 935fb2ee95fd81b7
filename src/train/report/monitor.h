// Reports a run while it trains.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/os/clock.h"
#include "checkpoint/model_directory.h"
#include "eval/metrics.h"
#include "store/worker.h"
#include "train/report/event_log.h"
#include "train/report/progress.h"
#include "train/train_state.h"

namespace rowmill::train {

// Shows a run to the person who started it, as it goes: the progress bar, a line for each epoch,
// and TensorBoard events. Only the chief has one.
class Monitor {
 public:
  Monitor(const checkpoint::ModelDirectory& out, uint64_t run)
      : events_(out.files(), out.path(), run) {}

  void Step(const TrainState& state, const Progress::Position& position,
            const store::StepStats& stats);
  // After each pass. `validated_on` names the examples that `validation` was measured on.
  void Epoch(const TrainState& state, const std::optional<eval::Metrics>& validation,
             std::string_view validated_on);
  void Scored(uint64_t step, std::string_view rows, const eval::Metrics& metrics);

  EventLog& events() { return events_; }

 private:
  void LogTraining(uint64_t step);

  Progress progress_;
  EventLog events_;
  store::StepStats unlogged_;
  double logged_at_ = Now();
  double flushed_at_ = Now();
};

}  // namespace rowmill::train
