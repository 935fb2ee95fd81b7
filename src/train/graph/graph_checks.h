// What graph train refuses, because it would be ignored or would give a figure without meaning.
// These throw an InputError.
#pragma once

#include <string>
#include <vector>

#include "train/graph/graph_plan.h"

namespace rowmill::train {

// For any run, once the plan has its model and its held-out edges.
void RequireGraphToFit(const graph::Graph& graph, const GraphPlan& plan);

// For a run that is not resumed. `given` are the options as the user gave them.
void RequireUseOfInputs(const graph::Graph& graph, const models::GraphModel& model,
                        const GraphTrainOptions& given);

// A warning for each part of the input that the chosen model has no use for.
std::vector<std::string> UnusedInputs(const graph::Graph& graph, const models::GraphModel& model,
                                      const GraphTrainOptions& given);

// Whether labels and a split can score a model that does not learn from them.
bool HasTestNodes(const graph::Graph& graph);

}  // namespace rowmill::train
