// Chooses the ids, and the combinations of ids, that a model counts. docs/models.md has the rules.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "data/schema/schema.h"
#include "data/source/record.h"

namespace rowmill::data {

// Judges by a sample of an input of about so many `records`. The sets are numbered from 1. There
// are none if every column is a list, or if there are too many classes.
std::vector<CountedSet> ChooseCountedSets(const Schema& schema, std::span<const Record> sample,
                                          uint64_t records, ThreadPool& pool);

}  // namespace rowmill::data
