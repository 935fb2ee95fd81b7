// JSON in and JSON out, as docs/serving.md defines them. A bad request throws an InputError that
// names the field.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "serve/served_model.h"

namespace rowmill::serve {

// Each row is a JSON object or, for a model trained on sparse text, a line of that. They are padded
// as records are. `counts` is as for ServedModel::Predict.
std::vector<float> PredictRows(const ServedModel& model, std::span<const std::string_view> rows,
                               InputCounts* counts = nullptr);

// Counts the rows and their predictions in `stats`, unless that is null.
std::string AnswerPredict(const ServedModel& model, std::string request,
                          PredictionStats* stats = nullptr);
std::string AnswerEmbeddings(const ServedModel& model, std::string request);

}  // namespace rowmill::serve
