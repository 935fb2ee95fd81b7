// Computes steps and applies them, on the CPU or with a device. StepLoop says when.
#pragma once

#include <cstdint>
#include <memory>

#include "nn/network.h"
#include "store/worker.h"
#include "train/training_task.h"

namespace rowmill::train {

// Steps count from 1.
class Stepper {
 public:
  virtual ~Stepper() = default;

  virtual void BeginPass() = 0;
  // Gets the rows of the batch that is computed next, as they are now.
  virtual void Pull(const data::Batch& batch, uint64_t step) = 0;
  // Returns the loss, or NaN. The rows of `next` may be read meanwhile.
  virtual double Compute(const data::Batch& batch, const data::Batch* next, uint64_t step,
                         store::LabelStats& labels) = 0;
  // Adds the gradients to the push and makes it, and gets the rows of `next`.
  virtual store::StepReport Exchange(store::Push push, const data::Batch* next) = 0;

  // Brings the tables up to date with any weights that are kept elsewhere. The second is for when
  // all the workers may read them next.
  virtual void WriteBack() {}
  virtual void EndPass() {}
};

// What is random in a step, and its scale.
nn::TrainingStep DescribeStep(const StepOptions& options, const store::Worker& worker,
                              uint64_t step);

std::unique_ptr<Stepper> MakeCpuStepper(TrainingTask& task, store::Worker& worker,
                                        ThreadPool& pool);

}  // namespace rowmill::train
