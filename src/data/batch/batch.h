// A batch of encoded examples, and the interface of whatever yields batches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/memory.h"
#include "data/cells/text_arena.h"
#include "data/source/record.h"
#include "kernels/matrix.h"
#include "kernels/sparse/rows.h"
#include "table/keys/key_list.h"

namespace rowmill::data {

// The ids of one field, as positions among its table's distinct keys. See kernels::Bags.
struct FieldIds {
  Buffer<uint32_t> positions;
  Buffer<uint32_t> offsets;  // Empty if each example has exactly one id.
  Buffer<float> factors;     // Empty if all are 1.

  kernels::Bags bags() const {
    return {positions.data(), offsets.empty() ? nullptr : offsets.data(),
            factors.empty() ? nullptr : factors.data()};
  }
};

// One counted set's keys, which are a run of those of the counts' table, and each example's
// position in that run.
struct CountedIds {
  size_t first_key = 0;
  size_t keys = 0;
  Buffer<uint32_t> positions;
};

inline constexpr int64_t kNoTime = INT64_MIN;

// This process's lanes of one step, ready for the model.
struct Batch {
  size_t examples = 0;
  // Lane i of this process is the examples [lane_starts[i], lane_starts[i + 1]).
  std::vector<uint32_t> lane_starts;
  // A row for each example, with NaN for a missing one. No columns if they were not asked for.
  MatrixBuffer labels;
  Buffer<float> weights;  // How much each example counts. Empty if all count 1.
  // With labels, if the schema has a time: seconds since 1970, or kNoTime.
  Buffer<int64_t> times;
  MatrixBuffer dense_features;  // The numeric columns, scaled.
  std::vector<FieldIds> fields;
  std::vector<CountedIds> counted;
  std::vector<table::KeyList> tables;  // Fields may share one. That of the counts is last.
  // For each record, skipped ones included: see PassThroughColumns. Empty if none were asked for.
  std::vector<std::string> pass_through;

  // Bad records that were left out, by their place among this process's records.
  std::vector<uint32_t> skipped;
  std::string first_fault;

  // The share of the pass done after this step, or a negative number if that is unknown.
  double progress = -1;
  // How far the input had to be read for this step.
  InputMark mark;

  // What the names in `tables` point into.
  std::shared_ptr<const void> records;
  TextArena arena;

  float WeightOf(size_t example) const { return weights.empty() ? 1 : weights[example]; }
};

// One pass over some examples. Every process of a job gets the same number of batches.
class Source {
 public:
  virtual ~Source() = default;
  // Null after the last. A batch stays valid until the second call after its own.
  virtual const Batch* Next() = 0;
};

}  // namespace rowmill::data
