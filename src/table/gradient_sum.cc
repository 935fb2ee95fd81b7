#include "table/gradient_sum.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "kernels/sparse/rows.h"

namespace rowmill::table {

void GradientSum::Add(const KeyList& part, ConstMatrix gradients) {
  ROWMILL_CHECK(gradients.rows == part.keys.size() && gradients.cols == width_ &&
                gradients.stride == width_);
  const size_t known = ids_.size();
  if (known == 0) {
    ids_.Append(part);
    for (size_t i = 0; i < part.counts.size(); ++i) ids_.Count(i, part.counts[i]);
    AppendAll({gradients.data, gradients.rows * width_}, values_);
    return;
  }
  if (!index_) index_.emplace();
  index_->Reserve(known);
  index_->Append(std::span(ids_.list().keys).subspan(index_->size()));

  Buffer<uint32_t> positions(part.keys.size());
  index_->Find(part.keys, positions.data());
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] != kernels::kNoRow) continue;
    positions[i] = static_cast<uint32_t>(ids_.size());
    ids_.Add(part.IdAt(i));
  }
  for (size_t i = 0; i < part.counts.size(); ++i) ids_.Count(positions[i], part.counts[i]);
  values_.resize(ids_.size() * width_, 0);
  kernels::Scatter(gradients, {positions.data()}, {values_.data(), ids_.size(), width_});
}

void GradientSum::Scale(float factor) {
  for (float& value : values_) value *= factor;
}

void GradientSum::Clear() {
  ids_.Clear();
  values_.clear();
  index_.reset();
}

double GradientSum::Norm() const {
  // Short sums in float, side by side so that the compiler vectorises them; their total in double.
  constexpr size_t kLanes = 16;
  constexpr size_t kBlock = 64 * kLanes;
  double total = 0;
  size_t i = 0;
  for (; i + kBlock <= values_.size(); i += kBlock) {
    std::array<float, kLanes> sums{};
    for (const float* at = &values_[i]; at != &values_[i] + kBlock; at += kLanes) {
      for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += at[lane] * at[lane];
    }
    total = std::accumulate(sums.begin(), sums.end(), total);
  }
  for (; i < values_.size(); ++i) total += double{values_[i]} * values_[i];
  return std::sqrt(total);
}

}  // namespace rowmill::table
