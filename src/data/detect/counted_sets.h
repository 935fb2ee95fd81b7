// Chooses the ids, and the combinations of ids, that a model counts. docs/models.md has the rules.
#pragma once

#include <cstddef>
#include <vector>

#include "base/thread_pool.h"
#include "data/detect/sampler.h"
#include "data/schema/schema.h"

namespace rowmill::data {

// A model that has so many gains no more combinations as its columns change.
inline constexpr size_t kMostCountedSets = 128;

// The sampler has the schema's columns. The sets are numbered from 1. There
// are none if every column is a list, or if there are too many classes.
std::vector<CountedSet> ChooseCountedSets(const Schema& schema, Sampler& sampler, ThreadPool& pool);

}  // namespace rowmill::data
