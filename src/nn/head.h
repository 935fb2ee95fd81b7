// A head turns some of a model's outputs into a loss.

#pragma once

#include <functional>
#include <span>

#include "nn/chunk.h"
#include "nn/lowering/step_program.h"

namespace rowmill::nn {

class Head {
 public:
  virtual ~Head() = default;

  // Whether an example's loss depends on the others in its lane, as when they are its negatives.
  // Each chunk is then one whole lane. No head sees further, or the result would depend on the
  // number of workers.
  virtual bool sees_lane() const { return false; }
  // Called between the chunk's forward and backward passes. Adds to `losses`, which has a place for
  // each of its examples, and adds their gradient times the step's scale to that of what it reads.
  virtual void AddLoss(const Chunk& chunk, std::span<double> losses) const = 0;
  // Appends the same losses to a program, and returns them. Only a model with layers is asked.
  virtual ValueId Lower(StepProgram& program) const;
};

// Each example's loss by an objective, times its weight. It is 0 where `label_of` gives NaN.
ValueId LowerLoss(const Objective& objective, ValueId outputs,
                  const std::function<float(const Chunk&, size_t example)>& label_of,
                  StepProgram& program);

// Compares each example's outputs with one of its labels, unless that is missing.
class LabelHead final : public Head {
 public:
  LabelHead(Slice outputs, size_t label) : outputs_(outputs), label_(label) {}

  void AddLoss(const Chunk& chunk, std::span<double> losses) const override;
  ValueId Lower(StepProgram& program) const override;

 private:
  Slice outputs_;
  size_t label_;
};

}  // namespace rowmill::nn
