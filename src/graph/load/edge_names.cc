#include "graph/load/edge_names.h"

#include "graph/load/readers.h"

namespace rowmill::graph {

std::vector<NamedEdge> ReadNamedEdges(const std::vector<std::string>& patterns,
                                      const GraphInput& input) {
  std::vector<NamedEdge> edges;
  const auto add = [&](const EdgeText& edge) {
    if (edge.is_lone_node) return;
    edges.push_back({.source = table::TextOf(edge.source),
                     .target = table::TextOf(edge.target),
                     .type = std::string(edge.type)});
  };
  // The readers tell a builder of their notes, which are of no use here.
  GraphBuilder::Survey({}, [&](GraphBuilder& unused) {
    for (const data::InputFile& input_file : data::FindInputFiles(patterns)) {
      data::RequireRereadable(input_file);
      data::SourceFile file(input_file, input.reading.encoding);
      ReadEdgeFile(file, input, unused, {.begin = [](const EdgeFileFacts&) {}, .add = add});
    }
  });
  return edges;
}

}  // namespace rowmill::graph
