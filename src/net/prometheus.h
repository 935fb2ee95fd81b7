// Formats metrics for Prometheus.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace rowmill::net {

// Writes metrics in Prometheus's text format. Every name gets the prefix `rowmill_`.
class PrometheusText {
 public:
  static constexpr const char* kContentType = "text/plain; version=0.0.4";

  // NAME="VALUE", for any value. Several labels are joined by commas.
  static std::string Label(std::string_view name, std::string_view value);

  // Adds a sample of a gauge, or of a counter if the name ends with _total. The samples of one
  // metric must be added one after another.
  void Add(std::string_view name, std::string_view help, double value,
           std::string_view labels = "");
  // counts[i] values were above bounds[i - 1] and at most bounds[i]. A last count has the rest.
  void AddHistogram(std::string_view name, std::string_view help, std::span<const double> bounds,
                    std::span<const uint64_t> counts, double sum);

  const std::string& text() const { return text_; }

 private:
  void Describe(std::string_view name, std::string_view help, std::string_view type);
  void AddSample(std::string_view name, std::string_view labels, double value);

  std::string text_;
  std::string last_name_;
};

}  // namespace rowmill::net
