// Finds that an input holds the same log several times over, as when a file lies beside its own
// compressed copy. One pass over such an input is several epochs, which overfits the ids' rows
// before early stopping first checks the model.

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/dataset/dataset.h"

namespace rowmill::data {

struct Repeats {
  // Nearly every distinct record occurs a multiple of this many times.
  uint64_t times = 0;
  // By record number. Of each `times` equal records all but the first are repeats, so the others
  // keep their proportions, and rows that were copied to weigh more still do.
  std::vector<bool> is_repeat;

  // Reads the whole input, but only if the index's sample of hashes suggests that it must. Each
  // worker does so by itself, and all find the same.
  static std::optional<Repeats> Find(Dataset& dataset);
};

}  // namespace rowmill::data
