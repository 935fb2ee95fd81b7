// The report's cards about how good a model is, and why.
#pragma once

#include <optional>
#include <string>

#include "eval/explainer.h"
#include "eval/metrics.h"

namespace rowmill::train {

// Each takes the name of the examples that were measured, such as "test".

// `validation` and `previous` are this model's and its predecessor's, on the validation set.
std::string ScoreCard(const eval::Metrics& metrics, const std::string& rows,
                      const std::optional<eval::Metrics>& validation,
                      const std::optional<eval::Metrics>& previous);
std::string ImportanceCard(const eval::Importance& importance, const std::string& rows);
// Empty if hardly any id is new.
std::string NewIdsCard(const eval::Importance& importance, const std::string& rows);
// ROC and calibration.
std::string QualityCards(const eval::Metrics& metrics, const std::string& rows);

}  // namespace rowmill::train
