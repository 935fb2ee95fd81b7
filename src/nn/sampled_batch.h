// A batch whose lanes are each sampled and computed on their own.
#pragma once

#include <cstdint>
#include <vector>

#include "data/batch/batch.h"
#include "nn/table_uses.h"

namespace rowmill::nn {

// Bags of one table's rows. They are a run of a lane's uses of that table.
struct Lookup {
  uint32_t first_use = 0;
  Buffer<uint32_t> offsets;  // Counted from that one.
  Buffer<float> factors;

  size_t size() const { return offsets.size() - 1; }
  // `uses` are the lane's rows or slots.
  kernels::Bags bags(const uint32_t* uses) const {
    return {uses + first_use, offsets.data(), factors.data()};
  }
};

// This process's lanes of one step. Of Batch it uses `examples`, `lane_starts`, `tables` and
// `progress`.
struct SampledBatch : data::Batch {
  std::vector<TableUses> uses;               // For each sparse table.
  std::vector<std::vector<Lookup>> lookups;  // For each lane, if the model has lookup layers.
};

}  // namespace rowmill::nn
