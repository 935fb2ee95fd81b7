// Trains a model from its plan to its report.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "checkpoint/model_directory.h"
#include "eval/metrics.h"
#include "io/file_system.h"
#include "store/worker.h"
#include "train/device/device.h"
#include "train/train_options.h"
#include "train/train_state.h"

namespace rowmill::train {

class TrainingTask;

struct TrainResult {
  checkpoint::Manifest manifest;
  TrainState state;
  uint64_t resumed_from_step = 0;
  double seconds = 0;  // Of this call.
  std::optional<eval::Metrics> test;
  // At the epoch that was chosen, on the held-out or validation rows.
  std::optional<eval::Metrics> validation;
  std::string validated_on;
  // Of the last examples of the first pass, each before it was learnt from.
  std::optional<eval::Metrics> progressive;
  uint64_t spilled_rows = 0;
  std::vector<store::TaskReport> tasks;
  std::string report_path;
  std::optional<DeviceReport> device;  // This worker's, in this call.

  // Reading and training, without evaluating and saving.
  double ExamplesPerSecond() const {
    return static_cast<double>(state.examples) / state.time.training();
  }
};

// Plans a run and takes it through all its epochs, on each worker. Leaves a model and its report in
// `folder`.
// Without a `device` it computes on the CPU. It always evaluates there.
// If the process is interrupted it saves a checkpoint and throws Interrupted.
TrainResult PlanAndTrain(
    const std::string& folder,
    FunctionRef<std::unique_ptr<TrainingTask>(const checkpoint::ModelDirectory& out)> plan,
    store::Worker& worker, io::FileSystem& files, ThreadPool& pool,
    const WorkerDevice& device = {});

}  // namespace rowmill::train
