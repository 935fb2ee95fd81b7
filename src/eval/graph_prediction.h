// Gives the predictions or the embeddings of nodes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "eval/graph_scorer.h"

namespace rowmill::eval {

// Without a list, all the graph's nodes.
using ChosenIds = std::optional<std::vector<std::string>>;

// Throws an InputError if the model knows nothing of the graph, or of these nodes.
void RequireGraphOfModel(GraphScorer& scorer, std::span<const table::Key> chosen);

// All workers call these. They share out the nodes, and each then gets all the output in `write`.
// They return the number of nodes, and throw an InputError if the graph cannot match the model.

// `compute` returns the output for a piece of the nodes, given their keys and ids.
uint64_t ForChosenNodes(
    GraphScorer& scorer, const ChosenIds& ids, size_t piece,
    FunctionRef<std::string(std::span<const table::Key>, std::span<const std::string>)> compute,
    FunctionRef<void(std::string_view)> write);

// `format` returns the output for one node, given its logits or else its embedding.
uint64_t PredictNodes(
    GraphScorer& scorer, const ChosenIds& ids, bool classifies,
    FunctionRef<std::string(const std::string& id, std::span<const float>)> format,
    FunctionRef<void(std::string_view)> write);

}  // namespace rowmill::eval
