// Samples the neighbours of an unweighted graph.
#pragma once

#include <cstdint>
#include <span>

#include "graph/graph.h"
#include "graph/storage/adjacency.h"

namespace rowmill::graph {

inline constexpr uint32_t kMostEvenChoices = 32;

// A faster way to the commonest query: `count` of each row's edges, from 1 to kMostEvenChoices,
// evenly and without replacement. It makes the same choice as ChooseNeighbours, and sets only the
// result's offsets, nodes and degrees.
void ChooseEvenly(const Adjacency& edges, uint32_t count, std::span<const uint32_t> rows,
                  std::span<const uint64_t> draws, Neighbours& result);

}  // namespace rowmill::graph
