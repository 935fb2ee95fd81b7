#include "graph/held_out_edges.h"

#include <algorithm>

#include "base/error.h"
#include "graph/readers.h"

namespace rowmill {

std::vector<Edge> ReadHeldOutEdges(const std::vector<std::string>& patterns,
                                   const GraphInput& input, const GraphSchema& schema) {
  TextMap<int64_t> types;
  for (const std::string& name : schema.edge_types) types.emplace(name, types.size());
  // Held-out edges need no weights.
  GraphInput columns = input;
  columns.weight.clear();
  std::vector<Edge> edges;
  for (const InputFile& input_file : FindInputFiles(patterns)) {
    LineReader file(input_file);
    const auto begin = [&](const EdgeFileFacts& facts) {
      if (facts.source_type.empty() == !schema.typed_ids) return;
      throw InputError(
          "{}: its ids have {} types, unlike the graph's. Give it the same header, or say --source "
          "COL:TYPE and --target COL:TYPE",
          file.name(), schema.typed_ids ? "no" : "their own");
    };
    const auto add = [&](const EdgeText& edge) {
      const auto type = types.find(TextOf(IdOf(edge.type)));
      edges.push_back({edge.source.key, edge.target.key,
                       types.empty()         ? 0
                       : type == types.end() ? kNoType
                                             : type->second});
    };
    ReadEdgeFile(file, columns, begin, add, [] {});
  }
  if (edges.empty() && !patterns.empty())
    throw InputError("{}: there are no edges", patterns.front());
  std::ranges::sort(edges);
  edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
  return edges;
}

}  // namespace rowmill
