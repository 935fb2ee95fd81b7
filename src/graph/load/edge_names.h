// Reads a file of edges as text, in its own order.
#pragma once

#include <string>
#include <vector>

#include "graph/load/graph_input.h"

namespace rowmill::graph {

// Ids are written as in all output: TYPE:ID, if they have types.
struct NamedEdge {
  std::string source;
  std::string target;
  std::string type;
};

// The files are read as the edges of `input` are.
std::vector<NamedEdge> ReadNamedEdges(const std::vector<std::string>& patterns,
                                      const GraphInput& input);

}  // namespace rowmill::graph
