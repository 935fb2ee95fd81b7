// Results as the commands print them, and as Python and C++ programs get them.

#pragma once

#include <string>

#include "base/json_fields.h"
#include "eval/scorer.h"
#include "train/trainer.h"

namespace rowmill::api {

struct CommandResult {
  Json json = Json::object();
  std::string text;
  // Every worker of a cluster may have a result, and the chief's is the one to print.
  bool is_chiefs = true;
};
ROWMILL_JSON_FIELDS(CommandResult, json, text)

Json ToJson(const eval::Metrics& metrics);
std::string Summary(const eval::Metrics& metrics);
Json ToJson(const eval::Evaluation& evaluation);
Json ToJson(const eval::Importance& importance);
std::string Summary(const eval::Importance& importance);
Json ToJson(const train::TrainResult& result);
std::string Summary(const train::TrainResult& result, const std::string& out);

// One line of a two-column result.
std::string Line(std::string_view name, std::string_view value);

// Warns of the count, if it is not zero.
void WarnOfSkipped(uint64_t lines);

}  // namespace rowmill::api
