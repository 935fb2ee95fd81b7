// Samples or lists the neighbours of nodes.
#pragma once

#include <cstdint>
#include <span>

#include "graph/graph.h"
#include "graph/storage/adjacency.h"

namespace rowmill::graph {

// Answers a query, which is valid, for the nodes in `rows`. Unknown nodes are kNoRow. `in` is null
// for an undirected graph.
void ChooseNeighbours(const GraphSchema& schema, const Adjacency& out, const Adjacency* in,
                      const NeighbourQuery& query, std::span<const uint32_t> rows,
                      std::span<const uint64_t> draws, std::span<const double> until,
                      Neighbours& result);

}  // namespace rowmill::graph
