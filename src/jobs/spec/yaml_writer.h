// Prints JSON as YAML.
#pragma once

#include <string>

#include "base/json_fwd.h"

namespace rowmill::jobs {

// One YAML document, in ASCII, that readers of YAML 1.1 and 1.2 take for the same value.
std::string ToYaml(const Json& json);

}  // namespace rowmill::jobs
