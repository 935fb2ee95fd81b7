// Prints the predictions or the embeddings of nodes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eval/graph_scorer.h"

namespace rowmill::eval {

struct GraphPredictOptions {
  // All the graph's nodes if there is no list.
  std::optional<std::vector<std::string>> ids;
  bool embeddings = false;  // Even from a classifier.
  bool as_json = false;
};

// Gives `write` a line for each node: its id, then its classes or its embedding, between tabs. As
// JSON, each is an object that ends with a comma. All workers call it. Returns how many there were.
uint64_t PredictNodes(GraphScorer& scorer, const GraphPredictOptions& options,
                      FunctionRef<void(std::string_view)> write);

}  // namespace rowmill::eval
