// Measures a pod from inside, through `kubectl exec`. That needs only a shell in the image, and no
// metrics server in the cluster.
#pragma once

#include <string>
#include <string_view>

#include "jobs/monitor/usage.h"

namespace rowmill::jobs {

std::string ProbeScript();
// A reading, from that script's output.
Figures ParseProbe(std::string_view output);

}  // namespace rowmill::jobs
