#include "cli/results.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/text.h"

namespace rowmill {

Json ToJson(const Metrics& metrics) {
  Json json = {{"examples", metrics.examples}};
  for (const auto& [key, name, value] : metrics.Figures())
    json[key] = value ? Json(*value) : Json();
  return json;
}

std::string Summary(const Metrics& metrics) {
  return fmt::format("{} on {} rows", metrics.Describe(), FormatCount(metrics.examples));
}

std::string Line(std::string_view name, std::string_view value) {
  return fmt::format("{:<12} {}\n", name, value);
}

void WarnOfSkipped(uint64_t lines) {
  if (lines != 0) log::Warning("skipped {} bad line{}", FormatCount(lines), lines == 1 ? "" : "s");
}

}  // namespace rowmill
