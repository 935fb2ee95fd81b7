// Accumulates sparse gradients.
#pragma once

#include <cstddef>
#include <optional>

#include "base/memory.h"
#include "kernels/matrix.h"
#include "table/keys/id_list.h"
#include "table/keys/key_index.h"

namespace rowmill::table {

// A sparse gradient that arrives in parts: from micro-batches, or from workers.
class GradientSum {
 public:
  explicit GradientSum(size_t width) : width_(width) {}

  // The keys of one part are distinct.
  void Add(const KeyList& part, ConstMatrix gradients);
  void Scale(float factor);
  void Clear();
  // Not finite if any value is not.
  double Norm() const;

  // In order of first appearance.
  const IdList& ids() const { return ids_; }
  ConstMatrix values() const { return {values_.data(), ids_.size(), width_}; }

 private:
  size_t width_;
  IdList ids_;
  Buffer<float> values_;
  std::optional<KeyIndex> index_;  // Made when a second part comes.
};

}  // namespace rowmill::table
