// Takes steps on a device, as a pipeline:
//
//   device   ── step n ──────────────────────┐                         ┌─ step n + 1 ──
//   host     ── plan, read and send n + 1 ───┴─ push n, send the rest ─┘
//
// "The rest" is what step n has changed on the host, so no step meets a stale row.

#pragma once

#include <memory>

#include "base/thread_pool.h"
#include "train/device/device.h"
#include "train/stepper.h"

namespace rowmill::train {

// It adds to the plan's description and warnings.
std::unique_ptr<Stepper> MakeDeviceStepper(TrainingTask& task, store::Worker& worker,
                                           const WorkerDevice& device, ThreadPool& pool);

}  // namespace rowmill::train
