// Makes a synthetic graph for the benchmarks.
#pragma once

#include <cstdint>
#include <string>

namespace rowmill::graph {

struct GraphRecipe {
  uint64_t nodes = 0;
  uint64_t edges = 0;  // Lines. A few repeat.
  uint32_t features = 16;
  uint32_t classes = 8;
  uint64_t seed = 0;
};

// Writes edges.tsv and nodes.tsv, in constant memory. Degrees follow a power law of exponent 2.5
// (Chung and Lu's model), and most edges stay within a class. A node's features are its class's
// centre under heavy noise, so a model that looks at neighbours does better than one that does not.
// Throws an InputError rather than replace a file that it did not write.
void GenerateGraph(const GraphRecipe& recipe, const std::string& folder);

}  // namespace rowmill::graph
