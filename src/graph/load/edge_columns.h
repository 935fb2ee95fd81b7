// Tells what the columns of an edge list mean. docs/graph-reference.md states the rules.

#pragma once

#include <optional>
#include <string>

#include "data/source/table_reader.h"
#include "graph/load/readers.h"

namespace rowmill::graph {

struct EdgeColumns {
  size_t source = 0;
  size_t target = 1;
  std::optional<size_t> weight;
  std::optional<size_t> type;
  std::optional<size_t> time;
};

// The column names that the flags and the earlier edges give.
data::TableHints HintsForEdges(const GraphInput& input);

// Also fills in `facts`.
EdgeColumns ChooseEdgeColumns(const data::TableReader& table, const GraphInput& input,
                              EdgeFileFacts& facts);

// The types that --source and --target give, or that the columns' names suggest.
void ChooseNodeTypes(const data::TableReader& table, const EdgeColumns& columns,
                     const GraphInput& input, EdgeFileFacts& facts);

// "user-item" for a list of user_id and item_id. Empty for one whose ends are not named so, and
// nothing for an empty file.
std::optional<std::string> RelationOfColumns(data::SourceFile& file, const GraphInput& input);

}  // namespace rowmill::graph
