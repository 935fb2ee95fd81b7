#include "nn/loss.h"

namespace rowmill::nn {

double Softmax(std::span<const float> logits, std::span<float> probabilities) {
  const double top = std::ranges::max(logits);
  double sum = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    const double power = Exp(logits[i] - top);
    probabilities[i] = static_cast<float>(power);
    sum += power;
  }
  for (float& probability : probabilities) probability = static_cast<float>(probability / sum);
  return std::isnan(sum) ? sum : top + Log(sum);
}

double LabelLoss(bool multi_label, std::span<const float> logits, std::span<const uint64_t> labels,
                 std::span<float> logit_gradients) {
  if (!multi_label)
    return Objective{data::Task::kMulticlass}(logits, static_cast<float>(labels[0]),
                                              logit_gradients);
  double sum = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    const Loss loss = LogisticLoss(logits[i], std::ranges::binary_search(labels, i) ? 1 : 0);
    logit_gradients[i] = static_cast<float>(loss.gradient);
    sum += loss.value;
  }
  return sum;
}

double Objective::operator()(std::span<const float> outputs, float label,
                             std::span<float> logit_gradients) const {
  if (task == data::Task::kMulticlass) {
    const auto right = static_cast<size_t>(label);
    const double loss = Softmax(outputs, logit_gradients) - outputs[right];
    logit_gradients[right] -= 1;
    return loss;
  }
  const double error = static_cast<double>(outputs[0]) - label;
  const Loss loss = task == data::Task::kBinary ? LogisticLoss(outputs[0] + offset, label)
                                                : Loss{error * error / 2, error};
  logit_gradients[0] = static_cast<float>(loss.gradient);
  return loss.value;
}

}  // namespace rowmill::nn
