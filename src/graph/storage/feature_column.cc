#include "graph/storage/feature_column.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"
#include "kernels/sparse/rows.h"

namespace rowmill::graph {
namespace {

// Standardised numbers are kept in 16 bits. That halves a graph's largest part, and the cache
// misses that limit a network's sampling.
constexpr double kStepsPerDeviation = 1024;
constexpr double kFarthest = 30;

size_t BytesEach(bool standardised) { return standardised ? sizeof(int16_t) : sizeof(float); }

// Rows that are sampled at random should cross no more cache lines than they must. That is worth up
// to a third more memory.
size_t StrideOf(size_t width, bool standardised) {
  const size_t padded = RoundUp(width, kCacheLine / sizeof(int16_t));
  return standardised && padded * 3 <= width * 4 ? padded : width;
}

template <class T>
T* Extend(Region& region, size_t size, size_t more) {
  region.Reserve((size + more) * sizeof(T));
  return region.as<T>() + size;
}

}  // namespace

FeatureColumn::FeatureColumn(FeatureSpec spec, size_t rows, bool standardise)
    : spec_(std::move(spec)),
      standardise_(standardise),
      rows_(rows),
      stride_(StrideOf(spec_.width, standardise)),
      matrix_(std::max<size_t>(rows, 1) * stride_ * BytesEach(standardise)) {}

void FeatureColumn::Set(size_t row, const FeatureValue& value) {
  if (spec_.kind == FeatureSpec::kDense) {
    for (size_t i = 0, at = row * stride_; i < spec_.width; ++i, ++at) {
      const float x = i < value.values.size() ? value.values[i] : NAN;
      if (!standardise_) {
        matrix_.as<float>()[at] = std::isnan(x) ? 0 : x;
        continue;
      }
      // A constant column says nothing, and one far outlier should not drown the rest.
      const double distance = std::isnan(x) || spec_.deviations[i] == 0
                                  ? 0
                                  : (double{x} - spec_.means[i]) / spec_.deviations[i];
      const double steps = std::clamp(distance, -kFarthest, kFarthest) * kStepsPerDeviation;
      matrix_.as<int16_t>()[at] = static_cast<int16_t>(steps + std::copysign(0.5, steps));
    }
    return;
  }
  const bool binary = spec_.kind == FeatureSpec::kBinary;
  const size_t count = binary ? value.bytes.size() : value.ids.size();
  if (count >> kCountBits != 0) {
    throw InputError("feature '{}' has more than {} entries for one node or edge",
                     Printable(spec_.name), FormatCount(1U << kCountBits));
  }
  if (row >= extents_.size()) {
    if (count == 0) return;
    extents_.resize(std::max(row + 1, rows_), 0);
  }
  extents_[row] = entries_ << kCountBits | count;
  if (binary) {
    std::ranges::copy(value.bytes, Extend<char>(bytes_, entries_, count));
  } else {
    std::ranges::copy(value.ids, Extend<table::Key>(ids_, entries_, count));
  }
  if (spec_.has_values) {
    float* to = Extend<float>(values_, entries_, count);
    value.values.empty() ? std::fill_n(to, count, 1.0F)
                         : std::copy_n(value.values.data(), count, to);
  }
  entries_ += count;
}

void FeatureColumn::PrefetchRow(size_t row) const {
  const size_t each = BytesEach(standardise_);
  if (spec_.width != 0) Prefetch(matrix_.as<char>() + row * stride_ * each, spec_.width * each);
  if (row < extents_.size()) Prefetch(&extents_[row]);
}

std::span<char> FeatureColumn::matrix() const {
  return {matrix_.as<char>(), rows_ * stride_ * BytesEach(standardise_)};
}

void FeatureColumn::Gather(std::span<const uint32_t> rows, FeatureValues& out) const {
  const bool dense = spec_.kind == FeatureSpec::kDense;
  out.offsets.resize(dense ? 0 : rows.size() + 1);
  const auto extent_of = [&](uint32_t row) -> std::pair<size_t, size_t> {
    const uint64_t extent = row < extents_.size() ? extents_[row] : 0;
    return {extent >> kCountBits, extent & ((1U << kCountBits) - 1)};
  };
  size_t total = rows.size() * spec_.width;
  for (size_t i = 0; i < rows.size() && !dense; ++i) {
    out.offsets[i] = static_cast<uint32_t>(total);
    total += extent_of(rows[i]).second;
  }
  if (total > Graph::kMaxResult)
    throw InputError("one request may give at most {} entries of a feature",
                     FormatCount(Graph::kMaxResult));
  out.ids.resize(spec_.kind == FeatureSpec::kSparse ? total : 0);
  out.values.resize(dense || spec_.has_values ? total : 0);
  out.bytes.resize(spec_.kind == FeatureSpec::kBinary ? total : 0);
  if (dense) {
    if (total == 0) return;
    const Matrix to{out.values.data(), rows.size(), spec_.width};
    return standardise_
               ? kernels::Unpack(InPlace(rows), to)
               : kernels::Gather({matrix_.as<float>(), rows_, spec_.width}, rows.data(), to);
  }
  out.offsets.back() = static_cast<uint32_t>(total);
  const auto copy = [&]<class T>(const Region& from, Buffer<T>& to) {
    for (size_t i = 0; i < rows.size() && !to.empty(); ++i) {
      const auto [first, count] = extent_of(rows[i]);
      std::copy_n(from.as<T>() + first, count, to.data() + out.offsets[i]);
    }
  };
  copy(ids_, out.ids);
  copy(values_, out.values);
  copy(bytes_, out.bytes);
}

kernels::ScaledRows FeatureColumn::InPlace(std::span<const uint32_t> rows) const {
  return {
      {matrix_.as<int16_t>(), rows_, spec_.width, stride_}, rows.data(), 1 / kStepsPerDeviation};
}

void FeatureColumn::Reorder(std::span<const uint32_t> order) {
  if (extents_.empty()) return;
  Buffer<uint64_t> moved(order.size());
  for (size_t i = 0; i < order.size(); ++i)
    moved[i] = order[i] < extents_.size() ? extents_[order[i]] : 0;
  extents_ = std::move(moved);
}

size_t FeatureColumn::bytes() const {
  const size_t each = spec_.kind == FeatureSpec::kBinary
                          ? 1
                          : sizeof(table::Key) + (spec_.has_values ? sizeof(float) : 0);
  return matrix().size() + extents_.size() * sizeof(uint64_t) + entries_ * each;
}

}  // namespace rowmill::graph
