#include "nn/head.h"

#include <cmath>
#include <vector>

#include "base/error.h"

namespace rowmill::nn {

ValueId Head::Lower(StepProgram& /*program*/) const {
  CheckFailed("a head that follows layers", __FILE__, __LINE__);
}

ValueId LowerLoss(const Objective& objective, ValueId outputs,
                  const std::function<float(const Chunk&, size_t)>& label_of,
                  StepProgram& program) {
  const auto fill_labels = [label_of]<class T>(const FedLane& lane, MatrixView<T> out) {
    for (size_t i = 0; i < out.rows; ++i) {
      const float label = label_of(lane.chunk, i);
      out[i][0] = static_cast<T>(std::isnan(label) ? 0 : label);
    }
  };
  const auto fill_weights = [label_of, objective](const FedLane& lane, Matrix out) {
    for (size_t i = 0; i < out.rows; ++i) {
      const float weight = lane.chunk.batch.WeightOf(lane.chunk.first + i);
      out[i][0] =
          std::isnan(label_of(lane.chunk, i)) ? 0 : weight * static_cast<float>(objective.share);
    }
  };
  const ValueId weights = program.Floats(StepProgram::kExamples, 1, fill_weights);
  if (objective.task == data::Task::kMulticlass) {
    const ValueId is_right = program.OneHot(program.Indexes(StepProgram::kExamples, 1, fill_labels),
                                            program.WidthOf(outputs));
    const ValueId right = program.Fold(program.Multiply(outputs, is_right), 1);
    return program.Multiply(program.Subtract(program.LogSumExp(outputs), right), weights);
  }
  const ValueId labels = program.Floats(StepProgram::kExamples, 1, fill_labels);
  if (objective.task == data::Task::kBinary) {
    const ValueId logits = program.Rescale(outputs, 1, {objective.offset});
    const ValueId softplus = program.Softplus(logits);
    return program.Multiply(program.Subtract(softplus, program.Multiply(logits, labels)), weights);
  }
  const ValueId errors = program.Subtract(outputs, labels);
  return program.Multiply(program.Rescale(program.Multiply(errors, errors), 0.5), weights);
}

ValueId LabelHead::Lower(StepProgram& program) const {
  const auto label_of = [this](const Chunk& chunk, size_t example) {
    return chunk.batch.labels.view()[chunk.first + example][label_];
  };
  return LowerLoss(program.model().objectives[label_], program.Value(outputs_), label_of, program);
}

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
