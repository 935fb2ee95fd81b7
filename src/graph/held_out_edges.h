#pragma once

#include <string>
#include <vector>

#include "graph/graph_input.h"

namespace rowmill {

// The distinct edges in some files, sorted. A type that the graph lacks is kNoType.
std::vector<Edge> ReadHeldOutEdges(const std::vector<std::string>& patterns,
                                   const GraphInput& input, const GraphSchema& schema);

}  // namespace rowmill
