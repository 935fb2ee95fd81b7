// Describes each graph model as layers and heads.

#pragma once

#include "models/graph/graph_model.h"

namespace rowmill::models {

// Fills in the architecture of a model that has its tables.
void DescribeGraphModel(GraphModel& model);

}  // namespace rowmill::models
