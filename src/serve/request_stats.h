// Counts requests and their latency.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "net/prometheus.h"

namespace rowmill::serve {

// How requests have fared. Thread-safe.
class RequestStats {
 public:
  void CountAnswer(double seconds);
  void CountFailure(int status) { ++(status < 500 ? refused_ : failed_); }

  uint64_t answered() const;
  void AddTo(net::PrometheusText& metrics) const;

 private:
  static constexpr std::array kBounds = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01,
                                         0.025,  0.05,    0.1,    0.25,  0.5,    1.0};

  std::array<std::atomic<uint64_t>, kBounds.size() + 1> counts_{};
  std::atomic<double> seconds_ = 0;
  std::atomic<uint64_t> refused_ = 0;
  std::atomic<uint64_t> failed_ = 0;
};

}  // namespace rowmill::serve
