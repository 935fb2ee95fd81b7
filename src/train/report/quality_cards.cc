#include "train/report/quality_cards.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/text.h"
#include "train/report/chart.h"

namespace rowmill::train {
namespace {

std::string FourPlaces(std::optional<double> value) {
  return value ? fmt::format("{:.4f}", *value) : "none";
}

std::string TitleFor(std::string_view title, const eval::Metrics& label) {
  return std::string(title) + (label.name.empty() ? "" : " for " + Printable(label.name));
}

}  // namespace

std::string ScoreCard(const eval::Metrics& metrics, const std::string& rows,
                      const std::optional<eval::Metrics>& validation,
                      const std::optional<eval::Metrics>& previous) {
  if (metrics.examples == 0) return "";
  std::vector<std::string> headings = {"", "examples"};
  for (const eval::Metrics::Figure& figure : metrics.Figures()) headings.push_back(figure.name);
  std::vector<Bar> bars;
  const auto add = [&](std::string name, const std::string& examples, const eval::Metrics& scores) {
    Bar bar{.name = std::move(name), .value = scores.loss, .cells = {examples}};
    for (const eval::Metrics::Figure& figure : scores.Figures())
      bar.cells.push_back(FourPlaces(figure.value));
    bar.cells.resize(headings.size() - 1);
    bars.push_back(std::move(bar));
  };
  add("this model", rows, metrics);
  if (metrics.constant_loss) add("the best constant", rows, metrics.OfConstant());
  if (previous && validation && rows != "validation") add("this model", "validation", *validation);
  if (previous) add("the previous model", "validation", *previous);
  std::string note = "The bar is the loss.";
  if (metrics.predicted_over_actual) {
    note += fmt::format(" The mean prediction is {:.3f} times the mean label.",
                        *metrics.predicted_over_actual);
  }
  return Card(TitleFor("Score", metrics), note, BarTable(headings, bars), /*wide=*/true);
}

std::string ImportanceCard(const eval::Importance& importance, const std::string& rows) {
  std::vector<Bar> bars;
  bars.reserve(importance.columns.size());
  for (const eval::Importance::Column& column : importance.columns) {
    bars.push_back({.name = Printable(column.name, 24),
                    .value = column.importance,
                    .cells = {FourPlaces(column.importance), FourPlaces(column.standard_error)}});
  }
  return Card("Which columns matter",
              fmt::format("How much the loss rises when a column is shuffled, on {} {} examples.",
                          FormatCount(importance.examples), rows),
              FoldedBarTable({"column", "rise", "standard error"}, bars, "more columns"));
}

std::string NewIdsCard(const eval::Importance& importance, const std::string& rows) {
  constexpr double kLeastShare = 0.005;
  std::vector<Bar> bars;
  for (const eval::Importance::Column& column : importance.columns) {
    const double share = column.new_share.value_or(0);
    if (share < kLeastShare) continue;
    bars.push_back({.name = Printable(column.name, 24),
                    .value = share,
                    .cells = {fmt::format("{:.1f}%", 100 * share), FourPlaces(column.loss_if_new),
                              FourPlaces(column.loss_if_known)}});
  }
  if (bars.empty()) return "";
  std::ranges::stable_sort(bars, std::greater(), &Bar::value);
  return Card("New against known ids",
              fmt::format("The share of those {} examples with an id that was not learnt.", rows),
              FoldedBarTable({"column", "new", "loss if new", "if known"}, bars, "more columns"));
}

std::string QualityCards(const eval::Metrics& metrics, const std::string& rows) {
  const bool regression = metrics.task == data::Task::kRegression;
  const bool classes = metrics.task == data::Task::kMulticlass;
  double low = regression && !metrics.calibration.empty() ? metrics.calibration[0].x : 0;
  double top = low;
  for (const eval::Point& p : metrics.calibration) {
    low = std::min({low, p.x, p.y});
    top = std::max({top, p.x, p.y});
  }
  const std::string examples = fmt::format("{} {} examples", FormatCount(metrics.examples), rows);
  std::string calibration = Card(
      TitleFor("Calibration", metrics),
      fmt::format("Each point is an equal share of {}.", examples),
      LineChart({{.name = "model", .style = "one", .points = metrics.calibration, .marks = true},
                 {.name = "perfect", .style = "guide", .points = {{low, low}, {top, top}}}},
                classes ? "highest probability" : "mean prediction",
                regression ? "mean label"
                : classes  ? "share right"
                           : "share positive",
                !regression));
  if (metrics.task != data::Task::kBinary) return calibration;
  return Card(TitleFor("ROC", metrics),
              fmt::format("On {}, {} of them positive.", examples, FormatCount(metrics.positives)),
              LineChart({{.name = "model", .style = "one", .points = metrics.roc},
                         {.name = "chance", .style = "guide", .points = {{0, 0}, {1, 1}}}},
                        "false positive rate", "true positive rate", true)) +
         calibration;
}

}  // namespace rowmill::train
