#include "data/generate_clicks.h"

#include <fmt/compile.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <string>
#include <vector>

#include "base/math.h"
#include "base/os/interrupt.h"
#include "base/random.h"

namespace rowmill::data {
namespace {

constexpr std::array<uint32_t, 26> kCardinalities = {
    1460, 583,   10131227, 2202608, 305,  24,   12517, 633,     3,  93145, 5683,   8351593, 3194,
    27,   14992, 5461306,  10,      5652, 2173, 4,     7046547, 18, 15,    286181, 105,     142572};
constexpr size_t kCounts = 13;
constexpr size_t kRank = 4;
constexpr double kEmptyCounts = 0.2;
constexpr double kEmptyIds = 0.05;
constexpr double kMeanLogit = -1.4;

// Ranks from 1 to n with probability proportional to rank^-1.05, by inverting the integral of that
// curve and rejecting the slivers by which it overshoots (Hormann and Derflinger, 1996).
class Zipf {
 public:
  explicit Zipf(uint32_t n) : n_(n), low_(Integral(1.5) - 1), high_(Integral(n + 0.5)) {}

  uint32_t Draw(Random& random) const {
    while (true) {
      const double u = low_ + random.Uniform() * (high_ - low_);
      const double x = Exp(Log(u * (1 - kExponent)) / (1 - kExponent));
      const double rank = std::clamp(std::floor(x + 0.5), 1.0, static_cast<double>(n_));
      if (x > rank - 0.4 || u >= Integral(rank + 0.5) - Exp(-kExponent * Log(rank))) {
        return static_cast<uint32_t>(rank);
      }
    }
  }

 private:
  static constexpr double kExponent = 1.05;
  static double Integral(double x) { return Exp((1 - kExponent) * Log(x)) / (1 - kExponent); }

  uint32_t n_;
  double low_;
  double high_;
};

class ClickModel {
 public:
  ClickModel() {
    for (const uint32_t cardinality : kCardinalities) ranks_.emplace_back(cardinality);
    Random random(0, Purpose::kGenerate);
    for (double& weight : count_weights_) weight = 0.1 * random.Normal();
    constexpr int kSamples = 4096;
    double sum = 0;
    for (int i = 0; i < kSamples; ++i) {
      std::string unused;
      sum += DrawFeatures(random, unused);
    }
    bias_ = kMeanLogit - sum / kSamples;
  }

  // Appends a tab and a cell for each feature. Returns their logit.
  double DrawFeatures(Random& random, std::string& line) const {
    double logit = bias_;
    for (const double weight : count_weights_) {
      line += '\t';
      if (random.Uniform() < kEmptyCounts) continue;
      const auto count = static_cast<uint32_t>(Exp(1.5 + 1.5 * random.Normal()));
      fmt::format_to(std::back_inserter(line), FMT_COMPILE("{}"), count);
      logit += weight * Log(1.0 + count);
    }
    std::array<double, kRank> sums{};
    for (size_t field = 0; field < ranks_.size(); ++field) {
      line += '\t';
      if (random.Uniform() < kEmptyIds) continue;
      const uint32_t rank = ranks_[field].Draw(random);
      const auto token = static_cast<uint32_t>(rank * uint64_t{2654435761} + Mix(field + 1));
      fmt::format_to(std::back_inserter(line), FMT_COMPILE("{:08x}"), token);
      Random truth(0, Purpose::kGenerate, field, rank);
      logit += 0.2 * truth.Normal();
      for (double& sum : sums) {
        const double factor = 0.15 * truth.Normal();
        logit += factor * sum;
        sum += factor;
      }
    }
    return logit;
  }

 private:
  std::vector<Zipf> ranks_;
  std::array<double, kCounts> count_weights_{};
  double bias_ = 0;
};

}  // namespace

GeneratedClicks GenerateClicks(uint64_t rows, uint64_t seed, io::OutputFile& out) {
  const ClickModel model;
  GeneratedClicks totals;
  std::string line;
  for (uint64_t row = 0; row < rows; ++row) {
    ThrowIfInterrupted();
    Random random(seed, Purpose::kGenerate, row);
    line = "0";
    const double probability = Sigmoid(model.DrawFeatures(random, line));
    const bool clicked = random.Uniform() < probability;
    line[0] = clicked ? '1' : '0';
    line += '\n';
    out.Write(line);
    totals.click_rate += clicked ? 1 : 0;
    totals.true_logloss -= Log(clicked ? probability : 1 - probability);
  }
  const auto count = static_cast<double>(std::max<uint64_t>(rows, 1));
  return {totals.click_rate / count, totals.true_logloss / count};
}

}  // namespace rowmill::data
