#include "net/prometheus.h"

#include <fmt/format.h>

#include <cmath>

namespace rowmill::net {
namespace {

std::string SampleValue(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  return fmt::format("{}", value);
}

}  // namespace

std::string PrometheusText::Label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char c : value) {
    if (c == '\\' || c == '"' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

void PrometheusText::Add(std::string_view name, std::string_view help, double value,
                         std::string_view labels) {
  if (name != last_name_) Describe(name, help, name.ends_with("_total") ? "counter" : "gauge");
  AddSample(name, labels, value);
}

void PrometheusText::AddHistogram(std::string_view name, std::string_view help,
                                  std::span<const double> bounds, std::span<const uint64_t> counts,
                                  double sum) {
  Describe(name, help, "histogram");
  double count = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    count += static_cast<double>(counts[i]);
    const double bound = i < bounds.size() ? bounds[i] : HUGE_VAL;
    AddSample(fmt::format("{}_bucket", name), Label("le", SampleValue(bound)), count);
  }
  AddSample(fmt::format("{}_sum", name), "", sum);
  AddSample(fmt::format("{}_count", name), "", count);
}

void PrometheusText::Describe(std::string_view name, std::string_view help, std::string_view type) {
  last_name_ = name;
  text_ += fmt::format("# HELP rowmill_{0} {1}\n# TYPE rowmill_{0} {2}\n", name, help, type);
}

void PrometheusText::AddSample(std::string_view name, std::string_view labels, double value) {
  text_ += fmt::format("rowmill_{}{} {}\n", name,
                       labels.empty() ? "" : fmt::format("{{{}}}", labels), SampleValue(value));
}

}  // namespace rowmill::net
