#include "serve/prediction_stats.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rowmill::serve {
namespace {

double RatioOrNan(double part, uint64_t whole) {
  return whole == 0 ? NAN : part / static_cast<double>(whole);
}

}  // namespace

InputCounts& InputCounts::operator+=(const InputCounts& other) {
  values += other.values;
  missing_values += other.missing_values;
  ids += other.ids;
  unknown_ids += other.unknown_ids;
  return *this;
}

void PredictionStats::Count(const data::Schema& schema, std::span<const float> predictions,
                            const InputCounts& inputs) {
  const size_t width = schema.outputs();
  std::vector<std::string> outputs = schema.OutputNames();
  const std::lock_guard lock(mutex_);
  has_labels_ = schema.targets.size() > 1;
  if (outputs != outputs_) {
    outputs_ = std::move(outputs);
    earlier_ = current_ = {.sums = std::vector<double>(width)};
  }
  if (current_.rows >= kRecentRows)
    earlier_ = std::exchange(current_, {.sums = std::vector<double>(width)});
  for (size_t first = 0; first < predictions.size(); first += width) {
    for (size_t i = 0; i < width; ++i) current_.sums[i] += predictions[first + i];
    ++current_.rows;
  }
  current_.inputs += inputs;
}

void PredictionStats::AddTo(net::PrometheusText& metrics) const {
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < current_.sums.size(); ++i) {
    metrics.Add("mean_prediction", "The mean prediction for recent rows.",
                RatioOrNan(earlier_.sums[i] + current_.sums[i], earlier_.rows + current_.rows),
                outputs_.empty()
                    ? ""
                    : net::PrometheusText::Label(has_labels_ ? "label" : "class", outputs_[i]));
  }
  InputCounts inputs = earlier_.inputs;
  inputs += current_.inputs;
  metrics.Add("unknown_id_share", "The share of their ids that have no row in the model.",
              RatioOrNan(static_cast<double>(inputs.unknown_ids), inputs.ids));
  metrics.Add("missing_value_share", "The share of their values that are missing.",
              RatioOrNan(static_cast<double>(inputs.missing_values), inputs.values));
}

}  // namespace rowmill::serve
