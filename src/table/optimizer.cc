#include "table/optimizer.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "base/options.h"

namespace rowmill::table {

namespace {

using kernels::Rule;

// A first-order weight's gradients are far larger than its vector's, and would drown them.
size_t SplitOf(const Optimizer& optimizer, size_t width) {
  return optimizer.vector_width < width ? optimizer.vector_width : 0;
}

// The average covers about the last fifth of the steps, but no more than a model that is trained
// for ever can afford to remember.
double AveragingAt(uint64_t step) {
  constexpr double kRecency = 4;
  constexpr double kMostSteps = 1000;
  return std::max(kRecency / (kRecency + static_cast<double>(step) - 1), 1 / kMostSteps);
}

}  // namespace

double Schedule::FactorAt(uint64_t step) const {
  step -= earlier_steps;
  if (step <= warmup_steps) return static_cast<double>(step) / static_cast<double>(warmup_steps);
  if (shape == Shape::kConstant) return 1;
  constexpr double kFloor = 0.01;
  const double t = static_cast<double>(step - warmup_steps - 1) / static_cast<double>(decay_steps);
  if (shape == Shape::kInverseSqrt) return 1 / std::sqrt(1 + t);
  if (t >= 1) return kFloor;
  return kFloor + (1 - kFloor) * (shape == Shape::kLinear ? 1 - t : (1 + CosPi(t)) / 2);
}

const std::vector<std::string>& Schedule::Names() {
  static const std::vector<std::string> names = {"constant", "linear", "cosine", "inverse-sqrt"};
  return names;
}

Schedule::Shape Schedule::ShapeNamed(std::string_view name) {
  return static_cast<Shape>(PlaceAmong(Names(), name));
}

size_t Optimizer::StateWidth(size_t width) const {
  if (rule == Rule::kSgd || rule == Rule::kCount) return 0;
  if (rule == Rule::kRowwiseAdagrad) return SplitOf(*this, width) == 0 ? 1 : 2;
  return normalises() || rule == Rule::kFtrl ? 2 * width : width;
}

void Optimizer::InitialState(std::span<const float> weights, float* state) const {
  InitialState({weights.data(), 1, weights.size()}, {state, 1, StateWidth(weights.size())});
}

void Optimizer::InitialState(ConstMatrix weights, Matrix state) const {
  const bool accumulates = rule != Rule::kMomentum && !normalises();
  const float first = accumulates ? static_cast<float>(initial_accumulator) : 0.0F;
  for (size_t row = 0; row < state.rows; ++row) std::fill_n(state[row], state.cols, first);
  // FTRL rebuilds each weight from its state, and would forget one that z did not account for.
  for (size_t i = 0; i < weights.cols && rule == Rule::kFtrl; ++i) {
    const double scale = (epsilon + std::sqrt(initial_accumulator)) / RateOf(i) + 2 * l2;
    for (size_t row = 0; row < state.rows; ++row) {
      const double w = weights[row][i];
      state[row][weights.cols + i] =
          w == 0 ? 0.0F : static_cast<float>(-w * scale - std::copysign(l1, w));
    }
  }
}

kernels::Update Optimizer::At(uint64_t step, size_t width) const {
  double factor = schedule.FactorAt(step);
  if (rule == Rule::kAdam) factor *= std::sqrt(1 - Power(beta2, step)) / (1 - Power(beta1, step));
  if (rule == Rule::kScheduleFree) factor *= std::sqrt(1 - Power(beta2, step));
  const auto narrow = [](double value) { return static_cast<float>(value); };
  kernels::Update update{.rule = rule,
                         .clip = narrow(clip),
                         .weight_decay = narrow(weight_decay),
                         .epsilon = narrow(epsilon),
                         .beta1 = narrow(beta1),
                         .beta2 = narrow(beta2),
                         .l1 = narrow(l1),
                         .l2 = narrow(l2),
                         .averaging = narrow(AveragingAt(step)),
                         .split = SplitOf(*this, width)};
  update.rates.resize(width);
  for (size_t i = 0; i < width; ++i) update.rates[i] = narrow(RateOf(i) * factor);
  return update;
}

const std::vector<std::string>& Optimizer::Names() {
  static const std::vector<std::string> names = {
      "sgd", "momentum", "adagrad", "rowwise-adagrad", "adam", "ftrl", "schedule-free", "count"};
  return names;
}

// An average over the steps needs every weight to take part in each.
std::vector<std::string> Optimizer::Choices(bool for_dense) {
  const Rule end = for_dense ? Rule::kCount : Rule::kScheduleFree;
  return {Names().begin(), Names().begin() + static_cast<ptrdiff_t>(end)};
}

Rule Optimizer::RuleNamed(std::string_view name) {
  return static_cast<Rule>(PlaceAmong(Names(), name));
}

}  // namespace rowmill::table
