// Watches a served model's input and output.
#pragma once

#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "data/schema/schema.h"
#include "net/prometheus.h"

namespace rowmill::serve {

// What some rows held in the columns that the model reads. Crosses do not count.
struct InputCounts {
  uint64_t values = 0;  // One for each column of each row.
  uint64_t missing_values = 0;
  uint64_t ids = 0;  // Of categorical columns and lists, without the missing ones.
  uint64_t unknown_ids = 0;

  InputCounts& operator+=(const InputCounts& other);
};

// The figures that show when a model's input has drifted or broken. They cover the recent rows, so
// that they move as quickly in a server's second week as in its first minute. Thread-safe.
class PredictionStats {
 public:
  // The figures cover at least so many rows, once there have been that many, and about twice that
  // at most.
  static constexpr uint64_t kRecentRows = 10'000;

  // `predictions` has a value for each row, or for each row and output. Other outputs than before
  // start the figures afresh.
  void Count(const data::Schema& schema, std::span<const float> predictions,
             const InputCounts& inputs);
  void AddTo(net::PrometheusText& metrics) const;

 private:
  struct Window {
    uint64_t rows = 0;
    std::vector<double> sums = {0};  // Of the predictions, for each output.
    InputCounts inputs;
  };

  mutable std::mutex mutex_;
  std::vector<std::string> outputs_;
  bool has_labels_ = false;  // Or else the outputs are classes.
  Window earlier_;
  Window current_;
};

}  // namespace rowmill::serve
