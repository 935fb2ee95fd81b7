#include "nn/head.h"

#include <cmath>
#include <vector>

namespace rowmill::nn {

void LabelHead::AddLoss(const Chunk& chunk, std::span<double> losses) const {
  const data::Batch& batch = chunk.batch;
  const ConstMatrix outputs = chunk.Value(outputs_);
  const Matrix gradients = chunk.Gradient(outputs_);
  const Objective& objective = chunk.model.objectives[label_];
  std::vector<float> logit_gradients(outputs.cols);
  for (size_t i = 0; i < chunk.count; ++i) {
    const float label = batch.labels.view()[chunk.first + i][label_];
    if (std::isnan(label)) continue;
    const float weight = batch.WeightOf(chunk.first + i) * static_cast<float>(objective.share);
    losses[i] += weight * objective({outputs[i], outputs.cols}, label, logit_gradients);
    const float scale = weight * chunk.step->scale;
    for (size_t c = 0; c < outputs.cols; ++c) gradients[i][c] += logit_gradients[c] * scale;
  }
}

}  // namespace rowmill::nn
