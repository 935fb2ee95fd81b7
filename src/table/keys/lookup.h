// The path from a user's own batch to one table's distinct rows, and back.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/memory.h"
#include "kernels/matrix.h"
#include "kernels/sparse/rows.h"
#include "table/keys/id_list.h"

namespace rowmill::table {

class IdOutOfRange : public InputError {
 public:
  using InputError::InputError;
};

// The distinct ids of some features that share a table. Their rows are followed by one more, which
// stands for the padding id.
class Lookup {
 public:
  // With a `limit`, every id but the padding must be an integer from 0 to just below it.
  Lookup(std::span<const IdList* const> features, std::optional<Key> padding,
         std::optional<uint64_t> limit);

  // Without the padding.
  const IdList& distinct() const { return distinct_; }
  // Has them say how often each occurs.
  void CountOccurrences();
  uint32_t padding_position() const { return static_cast<uint32_t>(distinct_.size()); }
  bool has_padding() const { return has_padding_; }
  // The row of each of a feature's ids.
  std::span<const uint32_t> positions(size_t feature) const {
    return {positions_.data() + starts_.at(feature), positions_.data() + starts_.at(feature + 1)};
  }

 private:
  IdList distinct_;
  bool has_padding_ = false;
  Buffer<uint32_t> positions_;
  std::vector<size_t> starts_;
};

// Makes one feature's output from the rows of its lookup, which must outlive this.
class Expansion {
 public:
  // A row for each id.
  Expansion(const Lookup& lookup, size_t feature);
  // The sum or the mean of each bag. Bag i is the ids from offsets[i] up to offsets[i + 1].
  // `weights` is empty or has one for each id. Padding does not count in a mean.
  Expansion(const Lookup& lookup, size_t feature, std::span<const int64_t> offsets,
            std::span<const float> weights, bool mean);

  size_t outputs() const { return offsets_.empty() ? positions_.size() : offsets_.size() - 1; }
  void Forward(ConstMatrix rows, Matrix out) const;
  // Adds to `row_gradients`.
  void Backward(ConstMatrix gradients, Matrix row_gradients) const;

 private:
  void RequireShapes(ConstMatrix rows, ConstMatrix out) const;
  kernels::Bags bags() const {
    return {positions_.data(), offsets_.empty() ? nullptr : offsets_.data(),
            factors_.empty() ? nullptr : factors_.data()};
  }

  std::span<const uint32_t> positions_;
  uint32_t padding_position_;
  Buffer<uint32_t> offsets_;
  Buffer<float> factors_;
};

// Throws an InputError unless the offsets run from 0 to at most `ids`, and never fall.
void RequireOffsets(std::span<const int64_t> offsets, size_t ids);

}  // namespace rowmill::table
