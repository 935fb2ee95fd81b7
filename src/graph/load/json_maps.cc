// JSON objects that map nodes to something, and the GraphSAGE folders that are made of them.

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "graph/load/json_reader.h"
#include "graph/load/npy_file.h"
#include "graph/load/readers.h"

namespace rowmill::graph {
namespace {

using json::Value;

// Lists of ids differ in length and repeat nothing. Vectors are alike in length, and hold
// fractions, negative numbers or repeats.
FeatureSpec::Kind KindOfLists(const json::Document& document) {
  std::optional<size_t> length;
  bool ragged = false;
  bool vectors = false;
  bool words = false;
  std::vector<double> items;
  document.ForEachMember([&](std::string_view /*node*/, Value list) {
    words |= list.is_object() || list.is_string();
    if (!list.is_array()) {
      vectors |= list.is_number();
      return;
    }
    items.clear();
    for (const Value item : json::ArrayOf(list)) {
      words |= item.is_string();
      const double number = item.is_number() ? json::NumberOf(item) : -1;
      if (number >= 0 && number == std::floor(number)) {
        items.push_back(number);
      } else {
        vectors = true;
      }
    }
    const size_t size = json::ArrayOf(list).size();
    ragged |= size != 0 && size != length.value_or(size);
    if (size != 0) length = size;
    std::ranges::sort(items);
    vectors |= !ragged && std::ranges::adjacent_find(items) != items.end();
  });
  return vectors && !ragged && !words ? FeatureSpec::kDense : FeatureSpec::kSparse;
}

GraphBuilder::Node NodeNamed(std::string_view name, GraphBuilder& graph) {
  return {table::IdOf(name),
          graph.schema().typed_ids ? graph.NodeTypeOf(name) : GraphBuilder::kUntyped};
}

const data::InputFile* FindEnding(const std::vector<data::InputFile>& files,
                                  const std::string& ending) {
  const auto found = std::ranges::find_if(files, [&](const data::InputFile& file) {
    return file.path.ends_with(ending) || file.path.ends_with(ending + ".gz");
  });
  return found == files.end() ? nullptr : &*found;
}

// The id map gives each node its row of the matrix.
void ReadFeatureMatrix(const data::InputFile& id_map, const data::InputFile& matrix,
                       const std::string& encoding, GraphBuilder& graph) {
  data::SourceFile lines(id_map, encoding);
  const json::Document document(lines);
  const NpyFile rows(matrix.path);
  const uint32_t feature = graph.NodeFeature({"features", FeatureSpec::kDense});
  std::vector<float> values(rows.cols());
  document.ForEachMember([&](std::string_view node, Value row) {
    if (!row.is_uint64() || row.get_uint64().value_unsafe() >= rows.rows())
      throw data::BadValue("its row is {}, but {} has {}", Printable(json::TextOf(row)),
                           matrix.path, FormatCount(rows.rows()));
    rows.Read(row.get_uint64().value_unsafe(), values);
    graph.SetFeature(graph.AddNode({table::IdOf(node)}), feature, {.values = values});
  });
}

}  // namespace

void ReadFeatureMap(data::SourceFile& file, GraphBuilder& graph) {
  const json::Document document(file);
  FeatureSpec spec{"features"};
  const auto known = std::ranges::find(graph.schema().node_features, spec.name, &FeatureSpec::name);
  spec.kind = known != graph.schema().node_features.end() ? known->kind : KindOfLists(document);
  const uint32_t feature = graph.NodeFeature(spec);
  json::FeatureParser parser;
  document.ForEachMember([&](std::string_view node, Value value) {
    graph.SetFeature(graph.AddNode(NodeNamed(node, graph)), feature,
                     parser.Parse(spec.kind, value));
  });
}

void ReadLabelMap(data::SourceFile& file, GraphBuilder& graph) {
  const json::Document document(file);
  // A list is either the labels, or a 0 or 1 for each class.
  std::optional<size_t> length;
  bool flags = true;
  document.ForEachMember([&](std::string_view /*node*/, Value labels) {
    if (!labels.is_array()) return;
    const size_t size = json::ArrayOf(labels).size();
    flags = flags && size > 1 && size == length.value_or(size);
    length = size;
    for (const Value label : json::ArrayOf(labels))
      flags =
          flags && label.is_number() && (json::NumberOf(label) == 0 || json::NumberOf(label) == 1);
  });
  document.ForEachMember([&](std::string_view node, Value labels) {
    const GraphBuilder::Row row = graph.AddNode(NodeNamed(node, graph), false);
    if (labels.is_null()) return;
    if (!labels.is_array()) return graph.AddLabel(row, json::TextOf(labels));
    size_t place = 0;
    for (const Value label : json::ArrayOf(labels)) {
      if (!flags || json::NumberOf(label) != 0)
        graph.AddLabel(row, flags ? std::to_string(place) : json::TextOf(label));
      ++place;
    }
  });
}

bool IsGraphSageFolder(const std::vector<data::InputFile>& files) {
  return FindEnding(files, "-G.json") != nullptr;
}

void ReadGraphSageFolder(const std::vector<data::InputFile>& files, const GraphInput& input,
                         GraphBuilder& graph) {
  const data::InputFile* links = FindEnding(files, "-G.json");
  ROWMILL_CHECK(links != nullptr);
  data::SourceFile lines(*links, input.reading.encoding);
  ReadJsonGraph(lines, input, graph);
  const std::string stem = links->path.substr(0, links->path.rfind("-G.json"));
  if (const data::InputFile* classes = FindEnding(files, stem + "-class_map.json");
      classes != nullptr && input.label_file.empty()) {
    data::SourceFile labels(*classes, input.reading.encoding);
    ReadLabelMap(labels, graph);
  }
  if (const data::InputFile* matrix = FindEnding(files, stem + "-feats.npy")) {
    const data::InputFile* id_map = FindEnding(files, stem + "-id_map.json");
    if (id_map == nullptr)
      throw InputError("{}-id_map.json is missing, and {} needs it", stem, matrix->path);
    ReadFeatureMatrix(*id_map, *matrix, input.reading.encoding, graph);
  }
}

}  // namespace rowmill::graph
