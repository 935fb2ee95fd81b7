#include "serve/request_stats.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace rowmill::serve {

void RequestStats::CountAnswer(double seconds) {
  ++counts_[static_cast<size_t>(std::ranges::lower_bound(kBounds, seconds) - kBounds.begin())];
  seconds_ += seconds;
}

uint64_t RequestStats::answered() const {
  return std::accumulate(counts_.begin(), counts_.end(), uint64_t{0});
}

void RequestStats::AddTo(net::PrometheusText& metrics) const {
  metrics.Add("refused_requests_total", "Requests that got a 4xx status.",
              static_cast<double>(refused_));
  metrics.Add("failed_requests_total", "Requests that got a 5xx status.",
              static_cast<double>(failed_));
  metrics.AddHistogram("request_seconds", "From a body's arrival to its answer.", kBounds,
                       std::vector<uint64_t>(counts_.begin(), counts_.end()), seconds_);
}

}  // namespace rowmill::serve
