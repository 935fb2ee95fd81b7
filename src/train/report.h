#pragma once

#include <string>

#include "model/metrics.h"
#include "train/trainer.h"

namespace rowmill {

// A self-contained page about a finished run. Its ROC and calibration plots use the test rows, or
// else the rows that judged the epochs, or else `recent`, the last ones trained on.
std::string RenderReport(const TrainResult& result, const Metrics& recent);

}  // namespace rowmill
