#include "data/detect/number_profile.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <initializer_list>
#include <string>

#include "base/text.h"
#include "table/keys/deduplicator.h"

namespace rowmill::data {
namespace {

constexpr size_t kFewValues = 16;
// Counts and amounts stay below it. Hashes do not.
constexpr double kHugeInteger = 0x1p44;
// In standard errors.
constexpr double kClearEffect = 4;
constexpr double kClearTrend = 3;

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) != 0;
}

}  // namespace

std::string LastWordOf(std::string_view name) {
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  const auto is_upper = [](char c) { return c >= 'A' && c <= 'Z'; };
  size_t start = 0;
  for (size_t i = 1; i < name.size(); ++i) {
    const bool after_letter = is_lower(name[i - 1]) || is_upper(name[i - 1]);
    if (!after_letter || (is_lower(name[i - 1]) && is_upper(name[i]))) start = i;
  }
  return Lower(name.substr(start));
}

bool IsNamedLikeId(std::string_view name) {
  return IsOneOf(LastWordOf(name), {"id", "uid", "userid", "itemid", "key", "hash", "code", "zip",
                                    "zipcode", "ip", "sku"});
}

NumberProfile::NumberProfile(std::span<const Observation> observations)
    : count_(static_cast<double>(observations.size())) {
  // Most values repeat, so they are merged before they are sorted. Adding zero turns -0 into it.
  Buffer<table::Key> bits(observations.size());
  std::ranges::transform(observations, bits.begin(), [](Observation seen) {
    return std::bit_cast<table::Key>(seen.value + 0.0);
  });
  Buffer<uint32_t> places(bits.size());
  Buffer<table::Key> distinct;
  table::Deduplicator().Run(bits, places.data(), distinct);
  for (const table::Key value : distinct) runs_.push_back({std::bit_cast<double>(value)});
  for (size_t i = 0; i < places.size(); ++i) {
    Run& run = runs_[places[i]];
    run.count += 1;
    run.label_sum += observations[i].label;
    run.label_squares += observations[i].label * observations[i].label;
  }
  std::ranges::sort(runs_, {}, &Run::value);
  double below = 0;
  for (Run& run : runs_) {
    run.rank = (below + run.count / 2) / count_;
    below += run.count;
  }
}

ColumnKind NumberProfile::GuessKind(std::string_view name) const {
  if (runs_.empty()) return ColumnKind::kCategorical;
  const bool few = runs_.size() <= kFewValues;
  const bool integers =
      std::ranges::all_of(runs_, [](const Run& run) { return run.value == std::floor(run.value); });
  if (!integers)
    return few || ValueEffect() > kClearEffect ? ColumnKind::kBoth : ColumnKind::kNumeric;

  if (IsNamedLikeId(name) || std::max(-runs_.front().value, runs_.back().value) >= kHugeInteger) {
    return ColumnKind::kCategorical;
  }

  const bool values_matter = IsSpiky() || ValueEffect() > kClearEffect;
  const bool mostly_zero = std::ranges::max(runs_, {}, &Run::count).value == 0;
  const bool order_matters = mostly_zero || std::abs(Trend()) > kClearTrend ||
                             IsOneOf(LastWordOf(name), {"age", "count", "price", "amount", "total",
                                                        "income", "year", "years", "days"});
  if (!order_matters && (values_matter || IsUniform())) return ColumnKind::kCategorical;
  return values_matter || few ? ColumnKind::kBoth : ColumnKind::kNumeric;
}

// A quantity is about as common as the next integer. An id is not.
bool NumberProfile::IsSpiky() const {
  double equal_pairs = 0;
  double adjacent_pairs = 0;
  for (size_t i = 0; i < runs_.size(); ++i) {
    if (runs_[i].value == 0 && runs_.size() > 2) continue;  // Many quantities pile up there.
    equal_pairs += runs_[i].count * (runs_[i].count - 1);
    if (i > 0 && runs_[i].value == runs_[i - 1].value + 1)
      adjacent_pairs += runs_[i].count * runs_[i - 1].count;
  }
  return equal_pairs > 4 * adjacent_pairs + 40;
}

// Ids handed out in order fill their range evenly. Quantities seldom do.
bool NumberProfile::IsUniform() const {
  constexpr size_t kFewestIds = 200;  // Ages and days of the month are even too.
  if (runs_.size() < kFewestIds) return false;
  const double range = runs_.back().value - runs_.front().value;
  return std::ranges::all_of(runs_, [&](const Run& run) {
    return std::abs((run.value - runs_.front().value) / range - run.rank) < 0.05;
  });
}

// How much more alike the labels of equal values are than those of nearby values, in standard
// errors.
double NumberProfile::ValueEffect() const {
  constexpr size_t kRanges = 16;
  std::array<Run, kRanges> ranges{};
  const auto range_of = [&](const Run& run) -> Run& {
    return ranges[static_cast<size_t>(run.rank * kRanges)];
  };
  for (const Run& run : runs_) {
    Run& range = range_of(run);
    range.count += run.count;
    range.label_sum += run.label_sum;
    range.label_squares += run.label_squares;
  }
  double products = 0;  // Of the residuals of all ordered pairs with one value.
  double variance = 0;
  for (const Run& run : runs_) {
    const Run& range = range_of(run);
    if (run.count == 1 || run.count == range.count) continue;
    const double mean = range.label_sum / range.count;
    const double spread = range.label_squares / range.count - mean * mean;
    const double sum = run.label_sum - run.count * mean;
    const double squares = run.label_squares - mean * (2 * run.label_sum - run.count * mean);
    const double others = 1 - run.count / range.count;  // A common value pulls the mean to itself.
    const double pairs = run.count * (run.count - 1);
    // Common values are weighted down, or a few of them would drown all the others.
    const double weight = 1 / (run.count + 8);
    products += weight * (sum * sum - squares * others);
    variance += weight * weight * 2 * pairs * spread * spread * others * others;
  }
  return variance > 0 ? products / std::sqrt(variance) : 0;
}

// The correlation of the label with the value's rank, in standard errors. Each value counts as one
// sample, so that a few common ids do not pass for a trend.
double NumberProfile::Trend() const {
  double mean = 0;
  for (const Run& run : runs_) mean += run.label_sum / count_;
  double sum = 0;
  double squares = 0;
  for (const Run& run : runs_) {
    const double term = (run.rank - 0.5) * (run.label_sum - run.count * mean);
    sum += term;
    squares += term * term;
  }
  // With few values the ratio could not reach the threshold, so a perfect trend is scaled to.
  const double scale =
      std::max(1.0, 2 * kClearTrend / std::sqrt(static_cast<double>(runs_.size())));
  return squares > 0 ? scale * sum / std::sqrt(squares) : 0;
}

double NumberProfile::Quantile(double share) const {
  const auto ends_before = [&](const Run& run) {
    return run.rank + run.count / count_ / 2 < share;
  };
  return std::partition_point(runs_.begin(), runs_.end() - 1, ends_before)->value;
}

Scaling NumberProfile::FitScaling() const {
  // The mean, the standard deviation and the skewness.
  const auto moments = [&](const auto& transform) {
    double mean = 0;
    for (const Run& run : runs_) mean += transform(run.value) * (run.count / count_);
    double second = 0;
    double third = 0;
    for (const Run& run : runs_) {
      const double d = transform(run.value) - mean;
      second += d * d * (run.count / count_);
      third += d * d * d * (run.count / count_);
    }
    const double deviation = std::sqrt(second);
    return std::array{mean, deviation, second > 0 ? third / (second * deviation) : 0};
  };
  const auto plain = moments([](double x) { return x; });
  // Written so that moments that overflow also choose the logarithm.
  const bool logarithmic = !(std::abs(plain[2]) < 2 && std::isfinite(plain[1]));
  const auto [center, deviation, skew] =
      logarithmic ? moments([](double x) { return std::copysign(Log(1 + std::abs(x)), x); })
                  : plain;
  return {.logarithmic = logarithmic,
          .center = center,
          .scale = deviation > 1e-100 ? 1 / deviation : 1};
}

std::vector<double> NumberProfile::Edges(size_t ranges) const {
  std::vector<double> edges;
  for (size_t i = 1; i < ranges && !runs_.empty(); ++i) {
    double edge = Quantile(static_cast<double>(i) / static_cast<double>(ranges));
    // A value that fills several shares gets a range to itself.
    const double last = edges.empty() ? runs_.front().value : edges.back();
    if (edge < last) continue;
    if (edge == last) {
      const auto next = std::ranges::upper_bound(runs_, last, {}, &Run::value);
      if (next == runs_.end()) break;
      edge = next->value;
    }
    edges.push_back(edge);
  }
  return edges;
}

}  // namespace rowmill::data
