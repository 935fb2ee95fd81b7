#include "models/graph/graph_model.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "models/graph/graph_architecture.h"

namespace rowmill::models {
namespace {

// Glorot and Bengio's bound, which keeps the variance level through a layer.
double Glorot(size_t inputs, size_t outputs) {
  return std::sqrt(6 / static_cast<double>(inputs + outputs));
}

}  // namespace

GraphModel GraphModel::For(const GraphModelOptions& options, const graph::GraphSchema& schema,
                           const graph::GraphSummary& summary, bool follow_out_edges,
                           size_t pretrained_width) {
  GraphModel model{options, schema};
  // A triple's direction is part of its meaning, and says nothing of where messages should go.
  const bool both = options.model == "rgcn" || (schema.from_triples && !follow_out_edges);
  model.direction = both && schema.directed ? graph::Direction::kBoth : graph::Direction::kOut;
  model.multi_label = summary.most_labels > 1;
  const bool network = !options.fanout.empty();
  model.id_width = network && !options.use_id         ? 0
                   : network && pretrained_width != 0 ? pretrained_width
                                                      : model.dim();
  if (pretrained_width != 0 && pretrained_width != model.id_width)
    throw InputError("the pretrained vectors have {} numbers, but --dim is {}", pretrained_width,
                     model.dim());
  model.Derive();
  return model;
}

size_t GraphModel::AddTable(std::string name, size_t width, size_t dense_rows, double scale) {
  if (width == 0 || width > table::TableSpec::kMaxWidth ||
      dense_rows > table::TableSpec::kMaxDenseRows) {
    throw InputError("table '{}' would be {} wide, and the limit is {}. Lower --dim", name,
                     FormatCount(width), FormatCount(table::TableSpec::kMaxWidth));
  }
  tables.push_back(
      {std::move(name), width, dense_rows, {0, static_cast<float>(scale), scale == 0 ? 0 : width}});
  sparse_tables += dense_rows == 0 ? 1 : 0;
  return tables.size() - 1;
}

void GraphModel::Derive() {
  const std::string& name = options.model;
  family = options.scores_triples() ? Family::kTriples
           : name == "line"         ? Family::kLine
           : options.walk_length    ? Family::kWalks
                                    : Family::kNetwork;
  const double unit = 1 / std::sqrt(static_cast<double>(dim()));
  switch (family) {
    case Family::kNetwork:
      DeriveNetwork();
      break;
    case Family::kTriples:
      nodes_table = AddTable("nodes", id_width, 0, unit);
      relations_table = AddTable("relations", id_width, 0, unit);
      break;
    default:
      // LINE's first half is paired with other nodes' first halves, and its second with contexts.
      nodes_table = AddTable("nodes", id_width, 0, unit * unit);
      contexts_table =
          AddTable("contexts", family == Family::kLine ? id_width - id_width / 2 : id_width, 0, 0);
  }
  DescribeGraphModel(*this);
}

void GraphModel::DeriveNetwork() {
  using enum Convolution;
  convolution = options.model == "gat"         ? kAttention
                : options.model == "rgcn"      ? kRelations
                : options.model != "graphsage" ? kGcn
                : options.aggregator == "pool" ? kPool
                                               : kMean;
  for (const graph::FeatureSpec& feature : schema.node_features) {
    dense_width += feature.width;
    if (feature.kind == graph::FeatureSpec::kSparse) sparse_width = dim();
  }
  constexpr double kVectorScale = 0.1;
  if (id_width != 0) nodes_table = AddTable("nodes", id_width, 0, kVectorScale);
  if (sparse_width != 0) features_table = AddTable("features", sparse_width, 0, kVectorScale);

  size_t inputs = dense_width + sparse_width + id_width;
  for (size_t i = 0; i < options.fanout.size(); ++i) {
    const bool gives_classes = is_supervised() && i + 1 == options.fanout.size();
    Layer& layer =
        layers.emplace_back(Layer{inputs, gives_classes ? schema.classes.size() : dim()});
    inputs = layer.outputs;
    if (!gives_classes) layer.heads = static_cast<size_t>(options.heads.value_or(1));
    if (layer.inputs == 0 || layer.outputs % layer.heads != 0)
      throw InputError("layer {} has an impossible shape", i);
    if (convolution == kRelations) {
      layer.second_table =
          AddTable(fmt::format("layer{}.relations", i), layer.inputs * layer.outputs, 0,
                   Glorot(layer.inputs, layer.outputs) / 2);
    }
  }
  // A dense layer's last row is its bias.
  for (size_t i = 0; i < layers.size(); ++i) {
    Layer& layer = layers[i];
    const size_t reads = layer.inputs + (convolution == kMean   ? layer.inputs
                                         : convolution == kPool ? dim()
                                                                : 0);
    layer.table =
        AddTable(fmt::format("layer{}", i), layer.outputs, reads + 1, Glorot(reads, layer.outputs));
    if (convolution == kPool)
      layer.second_table = AddTable(fmt::format("layer{}.pool", i), dim(), layer.inputs + 1,
                                    Glorot(layer.inputs, dim()));
    if (convolution == kAttention)
      layer.second_table =
          AddTable(fmt::format("layer{}.attention", i), layer.outputs, 2, Glorot(layer.outputs, 1));
  }
}

std::vector<table::TableSpec> GraphModel::TablesFor(uint64_t seed, const table::Optimizer& sparse,
                                                    const table::Optimizer& dense) const {
  std::vector<table::TableSpec> specs = tables;
  for (size_t i = 0; i < specs.size(); ++i) {
    // A relation's matrix is a layer, which happens to be looked up.
    const bool is_layer = specs[i].is_dense() ||
                          (family == Family::kNetwork && i != nodes_table && i != features_table);
    specs[i].initializer.seed = Random(seed, Purpose::kInitialRow).At(i);
    specs[i].optimizer = is_layer ? dense : sparse;
  }
  return specs;
}

Json GraphModel::ToJson() const {
  GraphModelOptions copy = options;
  return {{"options", rowmill::ToJson(copy.List())},
          {"schema", schema.ToJson()},
          {"both_directions", direction == graph::Direction::kBoth},
          {"multi_label", multi_label},
          {"keeps_weightless_edges", keeps_weightless_edges},
          {"id_width", id_width}};
}

GraphModel GraphModel::FromJson(const Json& json) {
  GraphModel model{
      .schema = graph::GraphSchema::FromJson(json.at("schema")),
      .direction = json.at("both_directions") ? graph::Direction::kBoth : graph::Direction::kOut,
      .multi_label = json.at("multi_label"),
      .keeps_weightless_edges = json.at("keeps_weightless_edges"),
      .id_width = json.at("id_width")};
  FillUnset(model.options.List(), json.at("options"));
  Validate(model.options.List());
  model.options.Complete(model.schema, {});
  model.Derive();
  return model;
}

table::IdList RelationIds(const graph::GraphSchema& schema) {
  const std::vector<std::string> untyped = {"edge"};
  table::IdList ids;
  for (const std::string& type : schema.edge_types.empty() ? untyped : schema.edge_types) {
    ids.Add(table::IdOf(type));
    ids.Add(table::IdOf(type + " reversed"));
  }
  return ids;
}

}  // namespace rowmill::models
