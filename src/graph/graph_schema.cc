#include "graph/graph_schema.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/json_fields.h"
#include "base/text.h"
#include "data/schema/task.h"

namespace rowmill::graph {
namespace {

constexpr std::array<std::string_view, 3> kKindNames = {"dense", "sparse", "binary"};

uint32_t TypeNamed(const std::vector<std::string>& names, std::string_view name, const char* what) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<uint32_t>(found - names.begin());
  throw InputError("there is no {} type '{}'. {}", what, Printable(name),
                   names.empty() ? fmt::format("The graph's {}s have no types", what)
                                 : "The types are " + Printable(Join(names, ", "), 300));
}

bool HasPossibleShape(const FeatureSpec& feature) {
  return feature.means.size() == feature.width && feature.deviations.size() == feature.width &&
         (feature.column_widths.empty() || feature.column_widths.size() == feature.columns.size());
}

void AddEach(const std::vector<uint64_t>& more, std::vector<uint64_t>& sums) {
  sums.resize(std::max(sums.size(), more.size()));
  for (size_t i = 0; i < more.size(); ++i) sums[i] += more[i];
}

std::string Counted(uint64_t count, std::string_view thing) {
  return fmt::format("{} {}{}", FormatCount(count), thing, count == 1 ? "" : "s");
}

std::string OfTypes(const std::vector<std::string>& types) {
  return types.size() > 1 ? fmt::format(" of {} types", types.size()) : "";
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
static void to_json(Json& json, FeatureSpec::Kind kind) { json = kKindNames[kind]; }
// NOLINTNEXTLINE(readability-identifier-naming)
static void from_json(const Json& json, FeatureSpec::Kind& kind) {
  kind = data::Named<FeatureSpec::Kind>(kKindNames, json.get<std::string>(), "feature kind");
}

ROWMILL_JSON_FIELDS(FeatureSpec, name, kind, width, has_values, columns, means, deviations,
                    column_widths)
ROWMILL_JSON_FIELDS(GraphSchema, directed, weighted, from_triples, typed_ids, has_names, node_types,
                    edge_types, classes, node_features, edge_features, edge_columns,
                    relations_by_columns, label_scale)
ROWMILL_JSON_FIELDS(GraphSummary, nodes_by_type, edges_by_type, degrees, parts, max_degree,
                    most_labels, stored_edges, duplicates, self_loops, unlisted, hidden_edges,
                    labelled_with_edges, edge_bytes, node_bytes, feature_bytes, name_bytes,
                    skipped_lines, held_out_edges, weightless_edges, has_node_weights,
                    has_node_times, content_hash, notes)

std::string_view FeatureSpec::KindName() const { return kKindNames[kind]; }

bool GraphSchema::HasNodeFeatures() const {
  return std::ranges::any_of(node_features,
                             [](const FeatureSpec& f) { return f.kind != FeatureSpec::kBinary; });
}

uint32_t GraphSchema::NodeTypeNamed(std::string_view name) const {
  return TypeNamed(node_types, name, "node");
}

uint32_t GraphSchema::EdgeTypeNamed(std::string_view name) const {
  return TypeNamed(edge_types, name, "edge");
}

Json GraphSchema::ToJson() const { return *this; }

GraphSchema GraphSchema::FromJson(Json json) {
  // A stored model may leave these four members out.
  json.emplace("label_scale", Json::array());
  json.emplace("edge_columns", Json::array());
  json.emplace("relations_by_columns", false);
  for (const char* features : {"node_features", "edge_features"}) {
    for (Json& feature : json.at(features)) {
      feature.emplace("column_widths", Json::array());
      if (const auto spec = feature.get<FeatureSpec>(); !HasPossibleShape(spec))
        throw InputError("feature '{}' has an impossible shape", Printable(spec.name));
    }
  }
  auto schema = json.get<GraphSchema>();
  if (schema.has_amounts() && (schema.label_scale.size() != 2 || schema.classes.size() != 1))
    throw InputError("the scale of its labels is not valid");
  return schema;
}

uint64_t GraphSummary::nodes() const {
  return std::reduce(nodes_by_type.begin(), nodes_by_type.end());
}
uint64_t GraphSummary::edges() const {
  return std::reduce(edges_by_type.begin(), edges_by_type.end());
}

void GraphSummary::Add(const GraphSummary& other) {
  using S = GraphSummary;
  for (const auto list : {&S::nodes_by_type, &S::edges_by_type, &S::degrees, &S::parts})
    AddEach(other.*list, this->*list);
  for (const auto most : {&S::max_degree, &S::most_labels})
    this->*most = std::max(this->*most, other.*most);
  for (const auto count : {&S::stored_edges, &S::duplicates, &S::self_loops, &S::unlisted,
                           &S::hidden_edges, &S::labelled_with_edges, &S::edge_bytes,
                           &S::node_bytes, &S::feature_bytes, &S::name_bytes}) {
    this->*count += other.*count;
  }
}

Json GraphSummary::ToJson() const { return *this; }

GraphSummary GraphSummary::FromJson(const Json& json) {
  auto summary = json.get<GraphSummary>();
  summary.parts.resize(kParts);
  return summary;
}

std::vector<std::string> Describe(const GraphSchema& schema, const GraphSummary& summary) {
  std::vector<std::string> lines = summary.notes;
  lines.push_back(fmt::format(
      "graph: {}{}, {}{}", Counted(summary.nodes(), "node"), OfTypes(schema.node_types),
      Counted(summary.edges(), fmt::format("{}{} edge", schema.weighted ? "weighted, " : "",
                                           schema.directed ? "directed" : "undirected")),
      OfTypes(schema.edge_types)));
  const auto mention = [&](uint64_t count, std::string_view thing, std::string_view fate) {
    if (count != 0) lines.push_back(fmt::format("  {}: {}", Counted(count, thing), fate));
  };
  mention(summary.held_out_edges, "more edge",
          "also in --valid or --test, so left out of training");
  mention(summary.weightless_edges, "more edge", "of weight 0, so left out");
  mention(summary.hidden_edges, "edge", "to val or test nodes, so left out of training");
  mention(summary.duplicates, "duplicate edge",
          schema.weighted ? "merged, with their weights added" : "kept once");
  mention(summary.self_loops, "self-loop", "kept");
  mention(summary.unlisted, "node", "in an edge but in no node file, so kept without features");
  mention(summary.degrees.empty() ? 0 : summary.degrees[0], "node", "in no edge, and kept");
  mention(summary.skipped_lines, "bad line", "skipped");
  if (summary.has_node_weights) lines.emplace_back("  node weights: nodes are drawn by them");
  if (summary.has_node_times)
    lines.emplace_back("  node times: a network reads each node's surroundings as they were then");
  for (const FeatureSpec& feature : schema.node_features) {
    const size_t width = std::max(feature.width, feature.columns.size());
    lines.push_back(fmt::format(
        "  feature {}: {}{}", Printable(feature.name),
        feature.kind == FeatureSpec::kBinary ? "text, which models ignore" : feature.KindName(),
        width > 1 ? fmt::format(", {} wide", FormatCount(width)) : ""));
  }
  if (summary.most_labels == 0) return lines;
  lines.push_back(fmt::format(
      "  labels: {}, {} for each node; {} train, {} val, {} test",
      schema.has_amounts() ? "amounts" : fmt::format("{} classes", schema.classes.size()),
      summary.most_labels > 1 ? "several" : "one",
      FormatCount(summary.NodesIn(Part::kTrain) + summary.NodesIn(Part::kSpare)),
      FormatCount(summary.NodesIn(Part::kValid)), FormatCount(summary.NodesIn(Part::kTest))));
  return lines;
}

}  // namespace rowmill::graph
