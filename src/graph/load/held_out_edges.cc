#include "graph/load/held_out_edges.h"

#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/sorting.h"
#include "graph/load/readers.h"

namespace rowmill::graph {

bool HeldOutFilter::LeavesOut(GraphBuilder& graph, table::Key source, table::Key target,
                              std::string_view type, std::optional<double> time) {
  if (!std::exchange(has_read_, true)) {
    directed_ = graph.schema().directed;
    by_type_ = input_.triples && !type.empty();
    Read(kValid, input_.valid, graph);
    Read(kTest, input_.test, graph);
  }
  const Listed edge{
      .source = source, .target = target, .type = by_type_ ? table::IdOf(type).key : 0};
  const auto found = links_.find(LinkOf(edge));
  if (found == links_.end()) {
    const bool is_later = earliest_ && time >= earliest_;
    later_edges_ += is_later && graph.is_first_pass() ? 1 : 0;
    return is_later;
  }
  if (graph.is_first_pass()) found->second.Add(kGraph, edge);
  return true;
}

void HeldOutFilter::Read(List list, const std::vector<std::string>& patterns, GraphBuilder& graph) {
  GraphInput columns = input_;
  columns.weight.clear();  // Held-out edges need no weights.
  columns.triples = graph.schema().from_triples;
  columns.earlier.columns = graph.schema().edge_columns;
  if (graph.schema().typed_ids) columns.earlier.id_types = graph.NodeTypeNames();
  columns.earlier.relations_by_columns = graph.schema().relations_by_columns;
  for (const data::InputFile& input_file : files_[list]) {
    data::SourceFile file(input_file, input_.reading.encoding);
    const auto begin = [&](const EdgeFileFacts& facts) {
      if (!facts.source_type.empty()) typed_file_ = file.name();
      if (!facts.has_typed_ids()) untyped_file_ = file.name();
    };
    const auto add = [&](const EdgeText& text) {
      if (text.is_lone_node) return;
      const Listed edge{
          .source = text.source.key, .target = text.target.key, .type = table::IdOf(text.type).key};
      edges_[list].push_back(edge);
      if (text.time) earliest_ = std::min(earliest_.value_or(*text.time), *text.time);
      links_[LinkOf(edge)].Add(list, edge);
    };
    ReadEdgeFile(file, columns, graph, {.begin = begin, .add = add});
  }
  if (edges_[list].empty() && !patterns.empty())
    throw InputError("{}: there are no edges", patterns.front());
}

HeldOutFilter::Listed HeldOutFilter::LinkOf(Listed edge) const {
  if (!directed_ && edge.source > edge.target) std::swap(edge.source, edge.target);
  if (!by_type_) edge.type = 0;
  return edge;
}

uint64_t HeldOutFilter::CopiesOf(List part, List whole) const {
  std::vector<uint64_t> copies;
  for (const auto& [link, listings] : links_) {
    if (listings.In(part) != 0) copies.push_back(DivideUp(listings.In(whole), listings.In(part)));
  }
  if (copies.empty()) return 0;
  // Nine links in ten have at least this many.
  const auto tenth = copies.begin() + std::ssize(copies) / 10;
  std::ranges::nth_element(copies, tenth);
  return *tenth;
}

void HeldOutFilter::RequireSameIdTypes(const GraphSchema& schema) const {
  if (schema.typed_ids && !untyped_file_.empty()) ThrowUntypedIds(untyped_file_, schema.node_types);
  if (schema.typed_ids || typed_file_.empty()) return;
  throw InputError(
      "{}: its ids have types, and the graph's have none. Give the graph's edges the same header, "
      "or say --source COL:TYPE and --target COL:TYPE",
      typed_file_);
}

void HeldOutFilter::Finish(GraphRows& graph) const {
  RequireSameIdTypes(graph.schema);
  graph.summary.held_out_edges = later_edges_;
  for (const auto& [link, listings] : links_)
    graph.summary.held_out_edges += listings.In(kGraph) != 0 ? 1 : 0;
  std::unordered_map<table::Key, int64_t> types;
  for (const std::string& name : graph.schema.edge_types)
    types.emplace(table::IdOf(name).key, types.size());

  // A link is a repeat if it is listed more often than the copies of the held-out files explain.
  const uint64_t valid_copies = CopiesOf(kValid, kGraph);
  const uint64_t test_copies = CopiesOf(kTest, kGraph);
  const bool test_follows_valid = CopiesOf(kTest, kValid) == 0;
  for (const List list : {kValid, kTest}) {
    HeldOutEdges& out = list == kValid ? graph.valid : graph.test;
    for (const Listed& listed : edges_[list]) {
      Edge edge{
          .source = listed.source, .target = listed.target, .type = types.empty() ? 0 : kNoType};
      if (const auto type = types.find(listed.type); type != types.end()) edge.type = type->second;
      out.edges.push_back(edge);
      const Listings& listings = links_.at(LinkOf(listed));
      const uint64_t copied = valid_copies * listings.In(kValid) + test_copies * listings.In(kTest);
      if (listings.In(kGraph) > copied ||
          (list == kTest && test_follows_valid && listings.In(kValid) != 0))
        out.repeats.push_back(edge);
    }
    SortDistinct(out.edges);
    SortDistinct(out.repeats);
  }
}

}  // namespace rowmill::graph
