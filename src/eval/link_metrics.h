// Scoring by edges that the model has not seen. docs/graph-reference.md defines the figures.
#pragma once

#include <vector>

#include "eval/graph_scorer.h"
#include "eval/metrics.h"
#include "graph/graph.h"

namespace rowmill::eval {

// Ranks each edge's far end among all the nodes of its type, leaving out those that the graph,
// `held_out` or `also_true` link to its near end. All workers call it.
Metrics ScoreLinks(GraphScorer& scorer, const graph::HeldOutEdges& held_out,
                   const std::vector<graph::Edge>& also_true, uint64_t most_queries);

}  // namespace rowmill::eval
