#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "data/batch.h"
#include "kernels/matrix.h"
#include "model/metrics.h"
#include "store/model_directory.h"
#include "train/event_log.h"
#include "train/progress.h"
#include "train/team.h"
#include "train/train_state.h"

namespace rowmill {

// Shows a run to the person who started it, as it goes: the progress bar, a line for each epoch,
// and TensorBoard events. Only the chief has one.
class Monitor {
 public:
  // `manifest` must outlive this.
  Monitor(const ModelDirectory& out, const Manifest& manifest)
      : manifest_(manifest), events_(out.files(), out.path()) {}

  // After each step. The outputs and the batch are this worker's own, from before the update.
  void Step(const TrainState& state, const Progress::Position& position, const Tally& tally,
            ConstMatrix outputs, const Batch& batch);
  // After each pass. `judged` is on the rows called `judged_on`.
  void Epoch(const TrainState& state, const std::optional<Metrics>& judged,
             std::string_view judged_on);
  void Scored(uint64_t step, std::string_view rows, const Metrics& metrics);

  EventLog& events() { return events_; }
  // Of the latest training examples, each as predicted before it was learnt from.
  Metrics RecentMetrics() const;

 private:
  void LogTraining(uint64_t step);

  const Manifest& manifest_;
  Progress progress_;
  EventLog events_;
  Tally unlogged_;
  double logged_at_ = Now();
  double flushed_at_ = Now();
  std::vector<float> recent_;  // A ring of examples: the outputs, the label and the weight.
  size_t next_recent_ = 0;
};

}  // namespace rowmill
