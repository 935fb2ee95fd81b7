#include "data/detect/boosted_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/math.h"
#include "table/keys/deduplicator.h"

namespace rowmill::data {
namespace {

// On a weight, in units of the loss's curvature.
constexpr float kPenalty = 2;

}  // namespace

Partition Partition::With(const Partition& other) const {
  thread_local Buffer<table::Key> keys;
  thread_local Buffer<table::Key> distinct;
  thread_local table::Deduplicator deduplicator;
  keys.resize(of.size());
  for (size_t i = 0; i < of.size(); ++i) keys[i] = of[i] * other.count + other.of[i];
  Partition both{.of = Buffer<uint32_t>(of.size())};
  deduplicator.Run(keys, both.of.data(), distinct);
  both.count = distinct.size();
  return both;
}

BoostedModel::BoostedModel(std::vector<float> labels, bool is_binary)
    : labels_(std::move(labels)), is_binary_(is_binary), errors_(labels_.size()) {
  const double mean = (std::accumulate(labels_.begin(), labels_.end(), 0.0) + 0.5) /
                      static_cast<double>(labels_.size() + 1);
  outputs_.assign(labels_.size(), static_cast<float>(is_binary ? Log(mean / (1 - mean)) : mean));
  FindErrors();
}

void BoostedModel::Fit(const Partition& groups, std::vector<float>& weights, float rate) {
  weights.resize(groups.count);
  std::vector<Error> sums(groups.count);
  for (size_t i = 0; i < errors_.size(); ++i) {
    sums[groups.of[i]].residual += errors_[i].residual;
    sums[groups.of[i]].curvature += errors_[i].curvature;
  }
  std::vector<float> steps(groups.count);
  for (size_t g = 0; g < steps.size(); ++g) {
    const float step = (sums[g].residual - kPenalty * weights[g]) / (sums[g].curvature + kPenalty);
    weights[g] += steps[g] = rate * std::clamp(step, -1.0F, 1.0F);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) outputs_[i] += steps[groups.of[i]];
  FindErrors();
}

// Only products of two different examples' errors count, so noise gains nothing on average.
Merit BoostedModel::Judge(const Partition& groups) const {
  struct Sums {
    float residuals = 0;
    float curvature = 0;
    float squares = 0;
    float fourth_powers = 0;
    uint32_t examples = 0;
  };
  thread_local std::vector<Sums> all;
  all.assign(groups.count, {});
  for (size_t i = 0; i < errors_.size(); ++i) {
    Sums& sums = all[groups.of[i]];
    const auto [residual, curvature] = errors_[i];
    sums.residuals += residual;
    sums.curvature += curvature;
    sums.squares += residual * residual;
    sums.fourth_powers += residual * residual * (residual * residual);
    ++sums.examples;
  }
  Merit merit;
  double variance = 0;
  for (const Sums& sums : all) {
    const float scale = 1 / (sums.curvature + kPenalty);
    merit.gain += (sums.residuals * sums.residuals - sums.squares) * scale;
    variance += 2 * (sums.squares * sums.squares - sums.fourth_powers) * scale * scale;
    merit.novelty += sums.examples == 1 ? 1 : 0;
  }
  merit.standard_error = std::sqrt(std::max(variance, 0.0));
  merit.novelty /= static_cast<double>(errors_.size());
  return merit;
}

void BoostedModel::FindErrors() {
  for (size_t i = 0; i < errors_.size(); ++i) {
    const float predicted = is_binary_ ? static_cast<float>(Sigmoid(outputs_[i])) : outputs_[i];
    errors_[i] = {.residual = std::clamp(labels_[i] - predicted, -5.0F, 5.0F),
                  .curvature = is_binary_ ? predicted * (1 - predicted) : 1};
  }
}

}  // namespace rowmill::data
