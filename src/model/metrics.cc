#include "model/metrics.h"

#include <algorithm>
#include <functional>

#include "model/loss.h"

namespace rowmill {

void Scores::Add(float logit, float label) {
  (label > 0 ? positives_ : negatives_).push_back(Probability(logit));
  const Loss loss = LogisticLoss(logit, label);
  loss_ += loss.value;
  slope_ += loss.slope;
  curvature_ += (loss.slope + label) * (1 - loss.slope - label);
}

Metrics Scores::Summarise() {
  constexpr double kRocStep = 0.005;
  Metrics metrics{size(), positives_.size()};
  if (size() == 0) return metrics;
  metrics.logloss = loss_ / static_cast<double>(size());
  // One Newton step. It can overshoot where predictions are near 0 or 1.
  metrics.bias_loss =
      std::min(slope_ * slope_ / (2 * curvature_ + 1), loss_ / 4) / static_cast<double>(size());
  std::ranges::sort(positives_, std::greater());
  std::ranges::sort(negatives_, std::greater());

  const auto all_positives = static_cast<double>(positives_.size());
  const auto all_negatives = static_cast<double>(negatives_.size());
  const double group_size = static_cast<double>(size()) / (size() < 5000 ? 10 : 20);
  double ordered_pairs = 0;
  Point group;  // Sums of predictions and labels.
  double group_count = 0;
  metrics.roc.push_back({});
  for (size_t p = 0, n = 0; p + n < size();) {
    // Take all the examples with the next highest prediction.
    const float top = std::max(p < positives_.size() ? positives_[p] : 0,
                               n < negatives_.size() ? negatives_[n] : 0);
    const size_t p_before = p;
    const size_t n_before = n;
    while (p < positives_.size() && positives_[p] == top) ++p;
    while (n < negatives_.size() && negatives_[n] == top) ++n;
    const auto tied_positives = static_cast<double>(p - p_before);
    const auto tied_negatives = static_cast<double>(n - n_before);
    ordered_pairs += tied_negatives * (static_cast<double>(p) - tied_positives / 2);

    const bool last = p + n == size();
    const Point corner{static_cast<double>(n) / all_negatives,
                       static_cast<double>(p) / all_positives};
    if (last || corner.x + corner.y >= metrics.roc.back().x + metrics.roc.back().y + kRocStep)
      metrics.roc.push_back(corner);

    group = {group.x + top * (tied_positives + tied_negatives), group.y + tied_positives};
    group_count += tied_positives + tied_negatives;
    if (last || group_count >= group_size) {
      metrics.calibration.push_back({group.x / group_count, group.y / group_count});
      group = {};
      group_count = 0;
    }
  }
  std::ranges::reverse(metrics.calibration);
  if (positives_.empty() || negatives_.empty()) {
    metrics.roc.clear();
  } else {
    metrics.auc = ordered_pairs / (all_positives * all_negatives);
  }
  return metrics;
}

}  // namespace rowmill
