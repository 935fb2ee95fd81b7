// The optimizers and their learning-rate schedules.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/sparse/update.h"

namespace rowmill::table {

// The factor on the learning rate at each step.
struct Schedule {
  enum class Shape { kConstant, kLinear, kCosine, kInverseSqrt };

  Shape shape = Shape::kConstant;
  uint64_t warmup_steps = 0;
  uint64_t decay_steps = 0;
  // Steps that the tables had taken before the schedule began.
  uint64_t earlier_steps = 0;

  // Steps count from 1. Never 0, since FTRL divides by the rate.
  double FactorAt(uint64_t step) const;

  static const std::vector<std::string>& Names();
  static Shape ShapeNamed(std::string_view name);

  bool operator==(const Schedule&) const = default;
};

// An update rule and its settings. docs/models.md has the formulas. Only the rows in a step
// change, their state and weight decay included.
struct Optimizer {
  kernels::Rule rule = kernels::Rule::kAdagrad;
  double rate = 0.01;
  // The first `vector_width` weights of a row learn at `vector_rate` instead.
  size_t vector_width = 0;
  double vector_rate = rate;
  Schedule schedule;
  double clip = 0;
  double weight_decay = 0;
  double epsilon = 1e-10;          // Adagrad and Adam. For FTRL, beta.
  double initial_accumulator = 0;  // Adagrad and FTRL.
  double beta1 = 0.9;              // Adam. For momentum, mu.
  double beta2 = 0.999;
  double l1 = 0;  // FTRL.
  double l2 = 0;

  double RateOf(size_t column) const { return column < vector_width ? vector_rate : rate; }
  // How many floats of state follow `width` weights.
  size_t StateWidth(size_t width) const;
  // Sets the state of a row that starts at `weights`.
  void InitialState(std::span<const float> weights, float* state) const;
  // The same for each row.
  void InitialState(ConstMatrix weights, Matrix state) const;
  kernels::Update At(uint64_t step, size_t width) const;

  // Whether its steps have about one size, however large the gradient and however many came before.
  bool normalises() const {
    return rule == kernels::Rule::kAdam || rule == kernels::Rule::kScheduleFree;
  }

  static const std::vector<std::string>& Names();
  // Those that a user may choose from.
  static std::vector<std::string> Choices(bool for_dense);
  static kernels::Rule RuleNamed(std::string_view name);
  const std::string& name() const { return Names()[static_cast<size_t>(rule)]; }

  bool operator==(const Optimizer&) const = default;
};

}  // namespace rowmill::table
