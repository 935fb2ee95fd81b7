// Tells examples that are there twice from those that are alike by chance. A copy must not count as
// more evidence about a column, and must not be trained on while its original is held out.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/cells/cells.h"
#include "data/schema/schema.h"

namespace rowmill::data {

// The rows of a sample that are not copies of earlier ones. Where its columns have so few values
// that rows repeat by chance, that is all of them. The input has `records` in all.
struct Originals {
  Originals(const Schema& schema, const Cells& sample, uint64_t records);

  bool repeats_are_copies = false;
  std::vector<size_t> rows;
};

bool RepeatsAreCopies(const Schema& schema, std::span<const Record> sample, uint64_t records);
// The well-formed records that are Originals.
std::vector<Record> WithoutCopies(const Schema& schema, std::span<const Record> sample,
                                  uint64_t records);

}  // namespace rowmill::data
