// Chooses the events that a recommender learns from, and those that judge its epochs.
#pragma once

#include <cstdint>
#include <vector>

#include "data/interactions/catalogue.h"

namespace rowmill::models {

// An event, by its place in its user's history.
struct Example {
  uint32_t user = 0;
  uint32_t place = 0;
};

// The new events that the user's tower has something to go on for. As many old ones come with them,
// if there are so many, so that a daily run does not forget.
std::vector<Example> ExamplesIn(const data::Catalogue& catalogue, const data::Histories& histories,
                                uint64_t seed);

struct HeldOutEvents {
  // A tenth of the new events of some users, but at least one and at most ten: their last ones, if
  // there are times. Each user keeps one.
  HeldOutEvents(const data::Catalogue& catalogue, uint64_t seed);

  data::Histories rest;
  data::LaterItems items;
  std::vector<Example> examples;  // In the whole histories.
};

}  // namespace rowmill::models
