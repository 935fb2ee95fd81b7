// Whole graphs in JSON: Euler's two formats, and node-link documents.

#include <array>
#include <map>
#include <utility>

#include "base/text.h"
#include "graph/load/json_reader.h"
#include "graph/load/readers.h"

namespace rowmill::graph {
namespace {

using json::ArrayOf;
using json::Has;
using json::Member;
using json::NumberOr;
using json::ObjectOf;
using json::Value;

class JsonGraphReader {
 public:
  // `label` names the Euler feature that holds the labels.
  JsonGraphReader(GraphBuilder& graph, std::string label)
      : graph_(graph), label_(std::move(label)) {}

  // One line: a node with its edges. They are in `neighbor`, and their features in `edge`.
  void ReadEuler1(std::string_view line) {
    Value node;
    if (const auto error = line_parser_.parse(line.data(), line.size()).get(node);
        error != simdjson::SUCCESS)
      throw data::BadValue("this is not valid JSON: {}", simdjson::error_message(error));
    const GraphBuilder::Node source{json::IdOf(Member(node, "node_id"), source_),
                                    TypeOf(node, "node_type")};
    const GraphBuilder::Row row = graph_.AddNode(source);
    graph_.SetWeight(row, NumberOr(node, "node_weight", 1));
    ForEachSlot(node, [&](const FeatureSpec& spec, const FeatureValue& value) {
      SetFeatureOrLabels(row, spec, value);
    });

    std::map<std::pair<uint32_t, table::Key>, Value> records;
    if (Has(node, "edge")) {
      for (const Value edge : ArrayOf(Member(node, "edge")))
        records[{graph_.EdgeType(json::TextOf(Member(edge, "edge_type"))),
                 json::IdOf(Member(edge, "dst_id"), target_).key}] = edge;
    }
    if (!Has(node, "neighbor")) return;
    for (const auto [type_name, neighbours] : ObjectOf(Member(node, "neighbor"))) {
      const uint32_t type = graph_.EdgeType(type_name);
      for (const auto [target, weight] : ObjectOf(neighbours)) {
        if (target.empty() || target.find('\0') != target.npos)
          throw data::BadValue("a neighbour's id is empty, or holds a zero byte");
        graph_.AddEdge(source, {table::IdOf(target)}, type, json::NumberOf(weight));
        const auto record = records.find({type, table::IdOf(target).key});
        if (record == records.end()) continue;
        ForEachSlot(record->second, [&](const FeatureSpec& spec, const FeatureValue& value) {
          graph_.SetEdgeFeature(graph_.EdgeFeature(spec), value);
        });
      }
    }
  }

  void ReadEuler2(const json::Document& document) {
    document.ForEachIn("nodes", [&](Value node) {
      const GraphBuilder::Row row =
          graph_.AddNode({json::IdOf(Member(node, "id"), source_), TypeOf(node, "type")});
      graph_.SetWeight(row, NumberOr(node, "weight", 1));
      ForEachNamed(node, [&](const FeatureSpec& spec, const FeatureValue& value) {
        SetFeatureOrLabels(row, spec, value);
      });
    });
    document.ForEachIn("edges", [&](Value edge) {
      graph_.AddEdge({json::IdOf(Member(edge, "src"), source_)},
                     {json::IdOf(Member(edge, "dst"), target_)},
                     Has(edge, "type") ? graph_.EdgeType(json::TextOf(Member(edge, "type"))) : 0,
                     NumberOr(edge, "weight", 1));
      ForEachNamed(edge, [&](const FeatureSpec& spec, const FeatureValue& value) {
        graph_.SetEdgeFeature(graph_.EdgeFeature(spec), value);
      });
    });
  }

  // networkx 1 wrote a link's ends as positions among the nodes, and later versions write ids.
  // GraphSAGE's files mark val and test nodes, which its training never sees.
  void ReadNodeLink(const json::Document& document, std::string_view links, const std::string& file,
                    bool reads_split) {
    std::vector<Value> ids;
    document.ForEachIn("nodes", [&](Value node) {
      const table::Id id = json::IdOf(ids.emplace_back(Member(node, "id")), source_);
      const GraphBuilder::Row row = graph_.AddNode({id});
      if (!reads_split || !Has(node, "val") || !Has(node, "test")) return;
      const Part part = NumberOr(node, "test", 0) != 0  ? Part::kTest
                        : NumberOr(node, "val", 0) != 0 ? Part::kValid
                                                        : Part::kTrain;
      graph_.SetPart(row, part);
      if (part != Part::kTrain) graph_.HoldOut(id.key);
    });
    // Only networkx 1 wrote the graph's attributes as a list, and only GraphSAGE still needs it.
    const Value root = document.root();
    bool positions =
        links == "links" &&
        ((Has(root, "graph") && Member(root, "graph").is_array()) ||
         file.find("-G.json") != file.npos || std::ranges::all_of(ids, &Value::is_string));
    document.ForEachIn(links, [&](Value link) {
      for (const char* end : {"source", "target"}) {
        const Value value = Member(link, end);
        positions =
            positions && value.is_uint64() && value.get_uint64().value_unsafe() < ids.size();
      }
    });
    graph_.Note(fmt::format("{}: node-link JSON, whose links give {}", file,
                            positions ? "positions among the nodes" : "ids"));
    document.ForEachIn(links, [&](Value link) {
      const auto end = [&](const char* name, std::string& scratch) {
        const Value value = Member(link, name);
        return GraphBuilder::Node{
            json::IdOf(positions ? ids[value.get_uint64().value_unsafe()] : value, scratch)};
      };
      graph_.AddEdge(end("source", source_), end("target", target_), 0,
                     NumberOr(link, "weight", 1));
    });
  }

 private:
  using Visit = FunctionRef<void(const FeatureSpec&, const FeatureValue&)>;

  // Euler keeps labels as features: a vector of zeros and ones, or the class itself.
  void SetFeatureOrLabels(GraphBuilder::Row row, const FeatureSpec& spec,
                          const FeatureValue& value) {
    if (spec.name != label_) return graph_.SetFeature(row, graph_.NodeFeature(spec), value);
    graph_.SetLabelFound();
    if (spec.kind == FeatureSpec::kBinary && !value.bytes.empty())
      graph_.AddLabel(row, value.bytes);
    for (const table::Key id : value.ids) graph_.AddLabel(row, std::to_string(id));
    if (value.values.size() == 1) return graph_.AddLabel(row, fmt::format("{}", value.values[0]));
    for (size_t i = 0; i < value.values.size(); ++i) {
      const float flag = value.values[i];
      if (flag != 0 && std::abs(flag) != 1) {
        throw data::BadValue(
            "the label '{}' has {}, but must be one class, or a 0 or 1 for each class",
            Printable(label_), flag);
      }
      if (flag == 1) graph_.AddLabel(row, std::to_string(i));
    }
  }

  uint32_t TypeOf(Value node, std::string_view key) {
    return Has(node, key) ? graph_.NodeType(json::TextOf(Member(node, key)))
                          : GraphBuilder::kUntyped;
  }

  // Euler 1 numbers its features within each kind. They are named float0, uint64_0 and binary0.
  void ForEachSlot(Value owner, Visit visit) {
    constexpr std::array<std::pair<const char*, const char*>, 3> kKinds = {
        {{"float_feature", "float"}, {"uint64_feature", "uint64_"}, {"binary_feature", "binary"}}};
    for (size_t i = 0; i < kKinds.size(); ++i) {
      if (!Has(owner, kKinds[i].first)) continue;
      const auto kind = static_cast<FeatureSpec::Kind>(i);
      for (const auto [slot, value] : ObjectOf(Member(owner, kKinds[i].first)))
        visit({kKinds[i].second + std::string(slot), kind}, parser_.Parse(kind, value));
    }
  }

  void ForEachNamed(Value owner, Visit visit) {
    if (!Has(owner, "features")) return;
    for (const Value feature : ArrayOf(Member(owner, "features"))) {
      const std::string type = json::TextOf(Member(feature, "type"));
      if (type != "dense" && type != "sparse" && type != "binary")
        throw data::BadValue("a feature's type is '{}', but must be dense, sparse or binary",
                             Printable(type));
      const FeatureSpec::Kind kind = type == "dense"    ? FeatureSpec::kDense
                                     : type == "sparse" ? FeatureSpec::kSparse
                                                        : FeatureSpec::kBinary;
      visit({json::TextOf(Member(feature, "name")), kind},
            parser_.Parse(kind, Member(feature, "value")));
    }
  }

  GraphBuilder& graph_;
  std::string label_;
  simdjson::dom::parser line_parser_;
  json::FeatureParser parser_;
  std::string source_;
  std::string target_;
};

}  // namespace

bool IsJson(const data::SourceFile& file) {
  return Trim(file.head()).starts_with('{') || file.name().ends_with(".json") ||
         file.name().ends_with(".json.gz");
}

void ReadJsonGraph(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph) {
  JsonGraphReader reader(graph, input.LabelName());
  const auto set_directed = [&](std::string_view format) {
    graph.SetDirected(file.name());
    graph.Note(fmt::format("{}: {}, which is directed", file.name(), format));
  };
  const std::string_view head = Trim(file.head());
  const std::string_view first_line = head.substr(0, head.find(file.start().line_end()));
  if (first_line.find("\"node_id\"") != first_line.npos &&
      first_line.find("\"nodes\"") == first_line.npos) {
    set_directed("Euler 1's JSON");
    return ForEachGraphLine(file, input.reading, graph,
                            [&](const data::Record& line) { reader.ReadEuler1(line.text); });
  }
  const json::Document document(file);
  const Value root = document.root();
  if (Has(root, "node_type_num")) return;  // Euler 1's counts, which the graph itself gives.
  if (!Has(root, "nodes") || (!Has(root, "edges") && !Has(root, "links"))) {
    throw InputError(
        "{}: this JSON is not a graph: it needs 'nodes', and 'edges' or 'links'. Node features go "
        "in --nodes",
        file.name());
  }
  if (Has(root, "links") || Has(root, "directed")) {
    if (root["directed"].is_bool() && NumberOr(root, "directed", 0) != 0) set_directed("a graph");
    reader.ReadNodeLink(document, Has(root, "links") ? "links" : "edges", file.name(),
                        input.split.empty());
  } else {
    set_directed("Euler 2's JSON");
    reader.ReadEuler2(document);
  }
}

}  // namespace rowmill::graph
