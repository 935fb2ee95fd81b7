#pragma once

#include <string>

#include "base/json_fwd.h"
#include "model/metrics.h"

// Pieces of output that several commands share.
namespace rowmill {

Json ToJson(const Metrics& metrics);
std::string Summary(const Metrics& metrics);

// One line of a two-column result.
std::string Line(std::string_view name, std::string_view value);

// Warns of the count, if it is not zero.
void WarnOfSkipped(uint64_t lines);

}  // namespace rowmill
