#include "cli/results.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/text.h"

namespace rowmill {

Json ToJson(const Metrics& metrics) {
  return {{"examples", metrics.examples},
          {"auc", metrics.auc ? Json(*metrics.auc) : Json()},
          {"logloss", metrics.logloss}};
}

std::string Summary(const Metrics& metrics) {
  return fmt::format(
      "AUC {}, log-loss {:.4f} on {} rows",
      metrics.auc ? fmt::format("{:.4f}", *metrics.auc) : "undefined (one class only)",
      metrics.logloss, FormatCount(metrics.examples));
}

std::string Line(std::string_view name, std::string_view value) {
  return fmt::format("{:<12} {}\n", name, value);
}

void WarnOfSkipped(uint64_t lines) {
  if (lines != 0) log::Warning("skipped {} bad line{}", FormatCount(lines), lines == 1 ? "" : "s");
}

}  // namespace rowmill
