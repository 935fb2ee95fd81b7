#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "table/key.h"
#include "table/optimizer.h"

namespace rowmill {

// A row's first weights, which depend on the seed and the key alone.
struct Initializer {
  uint64_t seed = 0;
  // The first `random_width` weights are uniform within this distance of zero. The rest are zero.
  float scale = 0;
  size_t random_width = 0;
  // If set, they are normal instead, and `scale` is their standard deviation.
  bool is_normal = false;
  float center = 0;  // Added to each of them.

  void Fill(Key key, std::span<float> weights) const;
};

// All weights live in tables. A dense layer's matrix is a table too, whose keys are its row numbers
// and whose every row takes part in every step, so it is sharded, updated and saved by the same
// code.
struct TableSpec {
  static constexpr size_t kMaxWidth = size_t{1} << 20;
  static constexpr size_t kMaxDenseRows = size_t{1} << 24;

  std::string name;
  size_t width = 0;
  size_t dense_rows = 0;  // 0 for a sparse table.
  Initializer initializer;
  Optimizer optimizer;

  bool is_dense() const { return dense_rows != 0; }
  size_t state_width() const { return optimizer.StateWidth(width); }
};

Json ToJson(const std::vector<TableSpec>& specs);
// Throws an InputError or a JSON exception unless the specs are usable.
std::vector<TableSpec> TableSpecsFromJson(const Json& json);

}  // namespace rowmill
