#pragma once

#include <string>

#include "base/json_fwd.h"
#include "model/metrics.h"
#include "train/trainer.h"

// Pieces of output that several commands share.
namespace rowmill {

Json ToJson(const Metrics& metrics);
std::string Summary(const Metrics& metrics);
Json ToJson(const TrainResult& result);
std::string Summary(const TrainResult& result, const std::string& out);

// One line of a two-column result.
std::string Line(std::string_view name, std::string_view value);

// Warns of the count, if it is not zero.
void WarnOfSkipped(uint64_t lines);

}  // namespace rowmill
