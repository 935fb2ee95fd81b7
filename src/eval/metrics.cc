#include "eval/metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/math.h"
#include "base/text.h"

namespace rowmill::eval {

std::vector<Metrics::Figure> Metrics::Figures() const {
  if (!own_figures.empty()) return own_figures;
  if (!labels.empty()) return labels[0].Figures();
  if (task == data::Task::kRegression)
    return {{.key = "rmse", .name = "RMSE", .value = rmse},
            {.key = "mae", .name = "MAE", .value = mae},
            {.key = "r2", .name = "R2", .value = r2}};
  if (task == data::Task::kMulticlass)
    return {{.key = "accuracy", .name = "accuracy", .value = accuracy},
            {.key = "logloss", .name = "log-loss", .value = loss}};
  std::vector<Figure> figures = {{.key = "auc", .name = "AUC", .value = auc},
                                 {.key = "logloss", .name = "log-loss", .value = loss},
                                 {.key = "pr_auc", .name = "PR-AUC", .value = pr_auc}};
  if (!is_grouped) return figures;
  figures.push_back({.key = "group_auc", .name = "group AUC", .value = group_auc});
  figures.push_back({.key = "ndcg", .name = "NDCG", .value = ndcg});
  return figures;
}

Metrics Metrics::OfConstant() const {
  const double own_loss = constant_loss.value();
  const auto if_defined = [](std::optional<double> figure, double value) {
    return figure ? std::optional(value) : std::nullopt;
  };
  return {.task = task,
          .examples = examples,
          .loss = own_loss,
          .auc = if_defined(auc, 0.5),
          .pr_auc = if_defined(pr_auc, mean_label),
          .is_grouped = is_grouped,
          .group_auc = if_defined(group_auc, 0.5),
          .rmse = loss > 0 ? rmse * std::sqrt(own_loss / loss) : 0,
          .r2 = if_defined(r2, 0),
          .accuracy = mean_label};
}

std::string Metrics::Describe() const {
  std::vector<std::string> parts;
  for (const Metrics& label : labels) {
    parts.push_back(Printable(label.name) + ": " +
                    (label.examples == 0 ? "always missing" : label.Describe()));
  }
  if (!labels.empty()) return Join(parts, "; ");
  for (const auto& [key, title, value] : Figures()) {
    if (title.empty()) continue;
    parts.push_back(!value ? title + " undefined (the labels do not vary)"
                    : task == data::Task::kRegression ? fmt::format("{} {:.5g}", title, *value)
                                                      : fmt::format("{} {:.4f}", title, *value));
  }
  return Join(parts, ", ");
}

double Scores::Add(std::span<const float> outputs, float label, float weight,
                   std::optional<uint64_t> group) {
  logit_gradients_.resize(outputs.size());
  weight_ += weight;
  const double loss = weight * objective_(outputs, label, logit_gradients_);
  loss_ += loss;
  if (group) groups_.push_back(*group);
  if (objective_.task == data::Task::kMulticlass) {
    class_weights_.resize(outputs.size());
    class_weights_[static_cast<size_t>(label)] += weight;
    const auto best = static_cast<size_t>(std::ranges::max_element(outputs) - outputs.begin());
    const float right = best == static_cast<size_t>(label) ? 1 : 0;
    examples_.push_back(
        {.prediction = logit_gradients_[best] + right, .label = right, .weight = weight});
    return loss;
  }
  const bool binary = objective_.task == data::Task::kBinary;
  const double gradient = logit_gradients_[0];
  gradient_ += weight * gradient;
  curvature_ += weight * (binary ? (gradient + label) * (1 - gradient - label) : 1);
  const float prediction =
      binary ? nn::Probability(static_cast<float>(outputs[0] + objective_.offset)) : outputs[0];
  examples_.push_back({.prediction = prediction, .label = label, .weight = weight});
  return loss;
}

Metrics Scores::Summarise() {
  Metrics metrics{objective_.task, examples_.size()};
  if (!(weight_ > 0)) return metrics;
  metrics.loss = loss_ / weight_;
  // One Newton step. It can overshoot where predictions are near 0 or 1.
  metrics.bias_loss = std::min(gradient_ * gradient_ / (2 * curvature_ + 1), loss_ / 4) / weight_;
  metrics.is_grouped = !groups_.empty();
  if (metrics.is_grouped) SummariseGroups(metrics);

  std::ranges::sort(examples_, std::greater(), &Example::prediction);
  metrics.calibration = Calibration();
  SummariseLabels(metrics);
  if (objective_.task == data::Task::kBinary) {
    metrics.positives = static_cast<uint64_t>(std::ranges::count(examples_, 1.0F, &Example::label));
    metrics.auc = Auc(examples_, &metrics.roc);
    if (metrics.auc) metrics.pr_auc = AveragePrecision(examples_);
  } else if (objective_.task == data::Task::kRegression) {
    SummariseErrors(metrics);
  } else {
    for (const Example& example : examples_) metrics.accuracy += example.label * example.weight;
    metrics.accuracy /= weight_;
  }
  return metrics;
}

std::optional<double> Scores::Auc(std::span<const Example> sorted, std::vector<Point>* roc) {
  constexpr double kRocStep = 0.005;
  Point all;  // Negatives and positives.
  for (const Example& example : sorted) (example.label > 0 ? all.y : all.x) += example.weight;
  if (all.x == 0 || all.y == 0) return std::nullopt;
  if (roc != nullptr) roc->push_back({});
  double ordered_pairs = 0;
  Point seen;
  for (size_t i = 0; i < sorted.size();) {
    const Point before = seen;
    for (const float top = sorted[i].prediction; i < sorted.size() && !(sorted[i].prediction < top);
         ++i)
      (sorted[i].label > 0 ? seen.y : seen.x) += sorted[i].weight;
    ordered_pairs += (seen.x - before.x) * (seen.y + before.y) / 2;
    const Point corner{seen.x / all.x, seen.y / all.y};
    if (roc != nullptr &&
        (i == sorted.size() || corner.x + corner.y >= roc->back().x + roc->back().y + kRocStep)) {
      roc->push_back(corner);
    }
  }
  return ordered_pairs / (all.x * all.y);
}

double Scores::AveragePrecision(std::span<const Example> sorted) {
  double seen = 0;
  double positives = 0;
  double sum = 0;
  for (size_t i = 0; i < sorted.size();) {
    const double before = positives;
    for (const float top = sorted[i].prediction; i < sorted.size() && !(sorted[i].prediction < top);
         ++i) {
      seen += sorted[i].weight;
      positives += sorted[i].label * sorted[i].weight;
    }
    if (positives > before) sum += (positives - before) * positives / seen;
  }
  return sum / positives;
}

// Examples that tie share their places' discounts. Weights play no part.
double Scores::Ndcg(std::span<const Example> sorted) {
  const auto discount = [](size_t place) { return 1 / Log(static_cast<double>(place + 2)); };
  double gain = 0;
  size_t positives = 0;
  for (size_t i = 0; i < sorted.size();) {
    const size_t first = i;
    const size_t before = positives;
    double discounts = 0;
    for (; i < sorted.size() && !(sorted[i].prediction < sorted[first].prediction); ++i) {
      discounts += discount(i);
      positives += sorted[i].label > 0 ? 1 : 0;
    }
    gain += discounts * static_cast<double>(positives - before) / static_cast<double>(i - first);
  }
  double best = 0;
  for (size_t place = 0; place < positives; ++place) best += discount(place);
  return gain / best;
}

void Scores::SummariseLabels(Metrics& metrics) const {
  const auto entropy = [](double share) { return share > 0 ? -share * Log(share) : 0; };
  if (objective_.task == data::Task::kMulticlass) {
    double loss = 0;
    for (const double weight : class_weights_) loss += entropy(weight / weight_);
    metrics.constant_loss = loss;
    metrics.mean_label = std::ranges::max(class_weights_) / weight_;
    return;
  }
  double predictions = 0;
  double labels = 0;
  for (const Example& example : examples_) {
    predictions += double{example.prediction} * example.weight;
    labels += double{example.label} * example.weight;
  }
  const double mean = labels / weight_;
  metrics.mean_label = center_ + spread_ * mean;
  if (metrics.mean_label != 0)
    metrics.predicted_over_actual =
        (center_ + spread_ * predictions / weight_) / metrics.mean_label;
  if (objective_.task == data::Task::kBinary)
    metrics.constant_loss = entropy(mean) + entropy(1 - mean);
}

std::vector<Point> Scores::Calibration() const {
  const double share = weight_ / (examples_.size() < 5000 ? 10 : 20);
  std::vector<Point> points;
  Point sums;
  double weight = 0;
  for (size_t i = examples_.size(); i-- > 0;) {
    const Example& example = examples_[i];
    sums = {sums.x + example.prediction * example.weight, sums.y + example.label * example.weight};
    weight += example.weight;
    const bool ends =
        i == 0 || (weight >= share && examples_[i - 1].prediction != example.prediction);
    if (!ends || weight == 0) continue;
    points.push_back({center_ + spread_ * sums.x / weight, center_ + spread_ * sums.y / weight});
    sums = {};
    weight = 0;
  }
  return points;
}

void Scores::SummariseGroups(Metrics& metrics) const {
  std::vector<size_t> order(examples_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](size_t i) { return std::pair(groups_[i], examples_[i].prediction); });
  double sum = 0;
  double all = 0;
  double ndcg = 0;
  double groups = 0;
  std::vector<Example> members;
  for (size_t i = 0; i < order.size(); members.clear()) {
    double weight = 0;
    for (const uint64_t group = groups_[order[i]]; i < order.size() && groups_[order[i]] == group;
         ++i)
      weight += members.emplace_back(examples_[order[i]]).weight;
    if (const std::optional<double> auc = Auc(members, nullptr)) {
      sum += weight * *auc;
      all += weight;
      ndcg += Ndcg(members);
      ++groups;
    }
  }
  if (groups == 0) return;
  metrics.group_auc = sum / all;
  metrics.ndcg = ndcg / groups;
}

void Scores::SummariseErrors(Metrics& metrics) const {
  const auto mean_of = [&](const auto& function) {
    double sum = 0;
    for (const Example& example : examples_) sum += example.weight * double{function(example)};
    return sum / weight_;
  };
  const double mean = mean_of([](const Example& e) { return e.label; });
  const double variance = mean_of([&](const Example& e) { return Power(e.label - mean, 2); });
  metrics.constant_loss = variance / 2;
  metrics.rmse = spread_ * std::sqrt(2 * metrics.loss);
  metrics.mae =
      spread_ * mean_of([](const Example& e) { return std::abs(e.prediction - e.label); });
  if (variance > 1e-12) metrics.r2 = 1 - 2 * metrics.loss / variance;
}

ModelScores::ModelScores(const data::Schema& schema, std::vector<nn::Objective> objectives)
    : objectives_(std::move(objectives)),
      names_(schema.OutputNames()),
      label_weights_(objectives_.size()) {
  for (size_t i = 0; i < objectives_.size(); ++i)
    scores_.emplace_back(objectives_[i], schema.targets[i].center, schema.targets[i].spread);
}

double ModelScores::Add(std::span<const float> outputs, const float* labels, float weight,
                        std::optional<uint64_t> group) {
  ++examples_;
  weight_ += weight;
  double loss = 0;
  for (size_t i = 0; i < scores_.size(); ++i) {
    if (std::isnan(labels[i])) continue;
    label_weights_[i] += weight;
    loss += objectives_[i].share *
            scores_[i].Add(nn::OutputsOf(i, scores_.size(), outputs), labels[i], weight,
                           objectives_[i].task == data::Task::kBinary ? group : std::nullopt);
  }
  return loss;
}

Metrics ModelScores::Summarise() {
  if (scores_.size() == 1) return scores_[0].Summarise();
  Metrics all{.examples = examples_};
  for (size_t i = 0; i < scores_.size(); ++i) {
    Metrics& own = all.labels.emplace_back(scores_[i].Summarise());
    own.name = names_[i];
    const double factor = weight_ > 0 ? objectives_[i].share * label_weights_[i] / weight_ : 0;
    all.loss += factor * own.loss;
    all.bias_loss += factor * own.bias_loss;
  }
  return all;
}

}  // namespace rowmill::eval
