#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace rowmill {

struct Point {
  double x = 0;
  double y = 0;
};

struct Metrics {
  uint64_t examples = 0;
  uint64_t positives = 0;
  double logloss = 0;
  // About how much of that a better constant term would remove.
  double bias_loss = 0;
  std::optional<double> auc;  // Needs both labels.
  // False against true positive rate, thinned to a few hundred points.
  std::vector<Point> roc;
  // Mean prediction against mean label, for equal shares of the examples.
  std::vector<Point> calibration;
};

// Exact metrics, at four bytes for each example. Equal predictions count as ties.
class Scores {
 public:
  void Add(float logit, float label);
  uint64_t size() const { return positives_.size() + negatives_.size(); }
  Metrics Summarise();

 private:
  std::vector<float> positives_;
  std::vector<float> negatives_;
  double loss_ = 0;
  double slope_ = 0;
  double curvature_ = 0;
};

}  // namespace rowmill
