#include "graph/graph_schema.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"

namespace rowmill {
namespace {

constexpr std::array<std::string_view, 3> kKindNames = {"dense", "sparse", "binary"};

uint32_t Named(const std::vector<std::string>& names, std::string_view name, const char* what) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<uint32_t>(found - names.begin());
  throw InputError("there is no {} type '{}'. {}", what, Printable(name),
                   names.empty() ? fmt::format("The graph's {}s have no types", what)
                                 : "The types are " + Printable(Join(names, ", "), 300));
}

Json FeaturesToJson(const std::vector<FeatureSpec>& features) {
  Json json = Json::array();
  for (const FeatureSpec& feature : features) {
    json.push_back({{"name", feature.name},
                    {"kind", feature.KindName()},
                    {"width", feature.width},
                    {"has_values", feature.has_values},
                    {"columns", feature.columns},
                    {"means", feature.means},
                    {"deviations", feature.deviations}});
    if (!feature.column_widths.empty()) json.back()["column_widths"] = feature.column_widths;
  }
  return json;
}

std::vector<FeatureSpec> FeaturesFromJson(const Json& json) {
  std::vector<FeatureSpec> features;
  for (const Json& entry : json) {
    const auto* kind = std::ranges::find(kKindNames, entry.at("kind").get<std::string>());
    const FeatureSpec& feature = features.emplace_back(
        FeatureSpec{entry.at("name"), static_cast<FeatureSpec::Kind>(kind - kKindNames.begin()),
                    entry.at("width"), entry.at("has_values"), entry.at("columns"),
                    entry.value("column_widths", std::vector<size_t>()), entry.at("means"),
                    entry.at("deviations")});
    if (kind == kKindNames.end() || feature.means.size() != feature.width ||
        feature.deviations.size() != feature.width ||
        (!feature.column_widths.empty() &&
         feature.column_widths.size() != feature.columns.size())) {
      throw InputError("feature '{}' has an impossible shape", Printable(feature.name));
    }
  }
  return features;
}

// These call visit(name, member).
void ForEachPlainMember(auto& s, const auto& visit) {
  visit("directed", s.directed);
  visit("weighted", s.weighted);
  visit("from_triples", s.from_triples);
  visit("typed_ids", s.typed_ids);
  visit("has_names", s.has_names);
  visit("node_types", s.node_types);
  visit("edge_types", s.edge_types);
  visit("classes", s.classes);
}

void ForEachCount(auto& s, const auto& visit) {
  visit("nodes_by_type", s.nodes_by_type);
  visit("edges_by_type", s.edges_by_type);
  visit("degrees", s.degrees);
  visit("parts", s.parts);
  visit("max_degree", s.max_degree);
  visit("most_labels", s.most_labels);
  visit("stored_edges", s.stored_edges);
  visit("duplicates", s.duplicates);
  visit("self_loops", s.self_loops);
  visit("unlisted", s.unlisted);
  visit("hidden_edges", s.hidden_edges);
  visit("labelled_with_edges", s.labelled_with_edges);
  visit("edge_bytes", s.edge_bytes);
  visit("node_bytes", s.node_bytes);
  visit("feature_bytes", s.feature_bytes);
  visit("name_bytes", s.name_bytes);
  visit("skipped_lines", s.skipped_lines);
  visit("held_out_edges", s.held_out_edges);
  visit("weightless_edges", s.weightless_edges);
  visit("has_node_weights", s.has_node_weights);
  visit("content_hash", s.content_hash);
  visit("notes", s.notes);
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

std::string_view FeatureSpec::KindName() const { return kKindNames[kind]; }

bool GraphSchema::HasNodeFeatures() const {
  return std::ranges::any_of(node_features,
                             [](const FeatureSpec& f) { return f.kind != FeatureSpec::kBinary; });
}

uint32_t GraphSchema::NodeTypeNamed(std::string_view name) const {
  return Named(node_types, name, "node");
}

uint32_t GraphSchema::EdgeTypeNamed(std::string_view name) const {
  return Named(edge_types, name, "edge");
}

Json GraphSchema::ToJson() const {
  Json json;
  ForEachPlainMember(*this, [&](const char* name, const auto& member) { json[name] = member; });
  json["node_features"] = rowmill::FeaturesToJson(node_features);
  json["edge_features"] = rowmill::FeaturesToJson(edge_features);
  if (!edge_columns.empty()) json["edge_columns"] = edge_columns;
  if (relations_by_columns) json["relations_by_columns"] = true;
  return json;
}

GraphSchema GraphSchema::FromJson(const Json& json) {
  GraphSchema schema;
  ForEachPlainMember(schema, [&](const char* name, auto& member) { json.at(name).get_to(member); });
  schema.node_features = FeaturesFromJson(json.at("node_features"));
  schema.edge_features = FeaturesFromJson(json.at("edge_features"));
  if (json.contains("edge_columns")) json.at("edge_columns").get_to(schema.edge_columns);
  schema.relations_by_columns = json.value("relations_by_columns", false);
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

Json GraphSummary::ToJson() const {
  Json json;
  ForEachCount(*this, [&](const char* name, const auto& member) { json[name] = member; });
  return json;
}

GraphSummary GraphSummary::FromJson(const Json& json) {
  GraphSummary summary;
  ForEachCount(summary, [&](const char* name, auto& member) { json.at(name).get_to(member); });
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
  for (const FeatureSpec& feature : schema.node_features) {
    const size_t width = std::max(feature.width, feature.columns.size());
    lines.push_back(fmt::format(
        "  feature {}: {}{}", Printable(feature.name),
        feature.kind == FeatureSpec::kBinary ? "text, which models ignore" : feature.KindName(),
        width > 1 ? fmt::format(", {} wide", FormatCount(width)) : ""));
  }
  if (summary.most_labels == 0) return lines;
  lines.push_back(fmt::format(
      "  labels: {} classes, {} for each node; {} train, {} val, {} test", schema.classes.size(),
      summary.most_labels > 1 ? "several" : "one",
      FormatCount(summary.NodesIn(Part::kTrain) + summary.NodesIn(Part::kSpare)),
      FormatCount(summary.NodesIn(Part::kValid)), FormatCount(summary.NodesIn(Part::kTest))));
  return lines;
}

}  // namespace rowmill
