// Accumulates loss, AUC, calibration and the other figures of a model.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/schema/schema.h"
#include "nn/loss.h"

namespace rowmill::eval {

struct Point {
  double x = 0;
  double y = 0;
};

// Examples count by their weights in all but the counts.
struct Metrics {
  // One figure, under its key in JSON and its name in print. A key such as a/b is nested, and a
  // figure without a name is not printed.
  struct Figure {
    std::string key;
    std::string name;
    std::optional<double> value;
  };

  data::Task task = data::Task::kBinary;
  uint64_t examples = 0;
  // The mean of what training lowers. Unless the task is regression, that is the log-loss.
  double loss = 0;
  // Each example's loss times its weight, in their order. A validation set always has these.
  std::vector<float> losses;
  // About how much of the mean loss a better constant term would remove.
  double bias_loss = 0;
  // The loss of the one prediction that suits these examples best, and the mean of the labels.
  std::optional<double> constant_loss;
  double mean_label = 0;  // With several classes, the share of the commonest.
  // The mean prediction over that. Not for several classes.
  std::optional<double> predicted_over_actual;
  // Mean prediction against mean label, for equal shares of the examples. With several classes, the
  // highest probability against how often it is right.
  std::vector<Point> calibration;

  // For kBinary.
  uint64_t positives = 0;
  std::optional<double> auc;     // Needs both labels.
  std::optional<double> pr_auc;  // The average precision. It needs both labels too.
  // False against true positive rate, thinned to a few hundred points.
  std::vector<Point> roc;
  // Means over the groups that have both labels. For AUC each counts by its size, and for NDCG
  // all count alike.
  bool is_grouped = false;
  std::optional<double> group_auc;
  std::optional<double> ndcg;

  // For kRegression, in the label's units.
  double rmse = 0;
  std::optional<double> mae;
  std::optional<double> r2;  // Needs labels that differ.

  // For kMulticlass.
  double accuracy = 0;

  // A graph model's or a recommender's figures, which stand in for all of the above but `examples`
  // and `loss`.
  std::vector<Figure> own_figures;

  // With several labels, each one's own. Only `examples` and the three of the loss are then set
  // here, for the sum of the labels' losses times their shares.
  std::vector<Metrics> labels;
  std::string name;  // Of one of those.

  // Those labels', or else these.
  std::span<const Metrics> EachLabel() const {
    return labels.empty() ? std::span(this, 1) : labels;
  }
  // Those that suit the task of the first label, the most telling first.
  std::vector<Figure> Figures() const;
  // Those of the best constant, as far as they are known.
  Metrics OfConstant() const;
  // "AUC 0.7512, log-loss 0.4650, PR-AUC 0.5127"
  std::string Describe() const;
};

// Exact metrics, at twelve bytes for each example and eight more for its group. Equal predictions
// count as ties.
class Scores {
 public:
  // A regression's label is `center` plus `spread` times what the model sees.
  explicit Scores(nn::Objective objective = {}, double center = 0, double spread = 1)
      : objective_(objective), center_(center), spread_(spread) {}

  // Either every example has a group, or none. Returns the loss times the weight.
  double Add(std::span<const float> outputs, float label, float weight = 1,
             std::optional<uint64_t> group = std::nullopt);
  Metrics Summarise();

 private:
  struct Example {
    float prediction = 0;
    float label = 0;
    float weight = 1;
  };

  // These take examples by falling prediction.
  static std::optional<double> Auc(std::span<const Example> sorted, std::vector<Point>* roc);
  static double AveragePrecision(std::span<const Example> sorted);
  static double Ndcg(std::span<const Example> sorted);
  std::vector<Point> Calibration() const;
  void SummariseGroups(Metrics& metrics) const;
  void SummariseLabels(Metrics& metrics) const;
  void SummariseErrors(Metrics& metrics) const;

  nn::Objective objective_;
  double center_;
  double spread_;
  std::vector<Example> examples_;
  std::vector<uint64_t> groups_;
  std::vector<float> logit_gradients_;
  std::vector<double> class_weights_;
  // Weighted sums.
  double weight_ = 0;
  double loss_ = 0;
  double gradient_ = 0;
  double curvature_ = 0;
};

// The Scores of each of a model's labels.
class ModelScores {
 public:
  ModelScores(const data::Schema& schema, std::vector<nn::Objective> objectives);

  // As Scores::Add. A label that is NaN is missing.
  double Add(std::span<const float> outputs, const float* labels, float weight = 1,
             std::optional<uint64_t> group = std::nullopt);
  Metrics Summarise();

 private:
  const std::vector<nn::Objective> objectives_;
  const std::vector<std::string> names_;
  std::vector<Scores> scores_;
  std::vector<double> label_weights_;
  double weight_ = 0;
  uint64_t examples_ = 0;
};

}  // namespace rowmill::eval
