// Finds the best new links of nodes, and scores given ones, by a graph model's own score.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eval/graph_prediction.h"
#include "graph/load/edge_names.h"

namespace rowmill::eval {

// Returns what stands for a link in the output.
using LinkFormat = FunctionRef<std::string(const graph::NamedEdge& link, float score)>;

// All workers call these, and each then gets all the output in `write`.

// For each node in turn, its `top` links that the graph lacks, best first. They lead to the types
// of nodes that it is linked to already, or if it has no links, to any. Returns the number of
// nodes.
uint64_t PredictLinks(GraphScorer& scorer, const ChosenIds& ids, size_t top, LinkFormat format,
                      FunctionRef<void(std::string_view)> write);

void ScorePairs(GraphScorer& scorer, std::span<const graph::NamedEdge> pairs, LinkFormat format,
                FunctionRef<void(std::string_view)> write);

}  // namespace rowmill::eval
