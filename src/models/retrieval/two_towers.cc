#include "models/retrieval/two_towers.h"

#include <nlohmann/json.hpp>

#include "base/random.h"
#include "models/retrieval/knob.h"
#include "models/retrieval/sampled_softmax.h"
#include "nn/layer_kinds.h"

namespace rowmill::models {
namespace {

Json ColumnsToJson(const std::vector<data::FeatureColumn>& columns) {
  Json json = Json::array();
  for (const auto& [name, edges] : columns) json.push_back({{"name", name}, {"edges", edges}});
  return json;
}

std::vector<data::FeatureColumn> ColumnsFromJson(const Json& json) {
  std::vector<data::FeatureColumn> columns;
  for (const Json& entry : json) {
    data::FeatureColumn& column = columns.emplace_back();
    entry.at("name").get_to(column.name);
    entry.at("edges").get_to(column.edges);
  }
  return columns;
}

}  // namespace

OptionList TwoTowerOptions::List() {
  return {{"dim", &dim, "N", "The width of a user's or an item's vector. Default: 64", 2, 4096},
          {"negatives", &negatives, "N", "How many items each lane draws as false. Default: 1023",
           1, 65536},
          {"temperature", &temperature, "X", "The loss divides cosines by this. Default: 0.1", 1e-3,
           100}};
}

void TwoTowerOptions::Complete(bool /*has_times*/) {
  dim = dim.value_or(64);
  negatives = negatives.value_or(1023);
  temperature = temperature.value_or(0.1);
}

nn::Architecture TwoTowers::Describe() const {
  nn::Architecture model;
  model.table_dims.assign(kSparseTables, dim());
  const auto look_up = [&](LookupIndex lookup, Table table, nn::Axis axis = {}) {
    return model.Append({.kind = &nn::kLookupLayer,
                         .width = dim(),
                         .constant = {static_cast<double>(lookup)},
                         .axis = axis,
                         .table_index = table});
  };
  const auto drop = [&](nn::Slice input, double share) {
    return model.Append({.kind = &nn::kDropoutLayer,
                         .width = dim(),
                         .inputs = {input},
                         .constant = {share},
                         .axis = model.layers[input.layer].axis});
  };
  std::vector<nn::Slice> parts = {look_up(kUserFeatures, kFeatures), look_up(kUser, kUsers)};
  if (has_times) {
    const nn::Axis recent{nn::Axis::kItems};
    const nn::Slice items = look_up(kHistory, kItems, recent);
    const nn::Slice scores = model.Append({.kind = &nn::kRecencyLayer,
                                           .width = 1,
                                           .inputs = {items},
                                           .table = "attention",
                                           .constant = {kRecentItems},
                                           .axis = recent});
    parts.push_back(
        model.Append({&nn::kAttendLayer, dim(), {drop(items, KNOB("IDROP", 0.4)), scores}}));
  } else {
    parts.push_back(look_up(kHistory, kItems));
  }
  nn::Slice user = model.Append({.kind = &nn::kSumLayer,
                                 .width = dim(),
                                 .inputs = parts,
                                 .constant = std::vector<double>(dim())});
  if (KNOB("DROP", 0) > 0) user = drop(user, KNOB("DROP", 0));
  model.heads = {MakeSampledSoftmax(user, static_cast<float>(options.temperature.value()))};
  return model;
}

std::vector<table::TableSpec> TwoTowers::TablesFor(uint64_t seed, const table::Optimizer& sparse,
                                                   const table::Optimizer& dense) const {
  const auto kScale = static_cast<float>(KNOB("SCALE", 0.08));
  std::vector<table::TableSpec> tables;
  for (const char* name : {"items", "users", "features"}) {
    const table::Initializer random{
        .seed = Random(seed, Purpose::kInitialRow).At(tables.size()),
        .scale = tables.empty() ? kScale : kScale * static_cast<float>(KNOB("USCALE", 0.25)),
        .random_width = dim()};
    tables.push_back({.name = name, .width = dim(), .initializer = random, .optimizer = sparse});
  }
  tables[kUsers].optimizer.rate *= KNOB("ULR", 1);
  for (const nn::LayerSpec& layer : Describe().layers) {
    if (layer.kind->parameters == nullptr) continue;
    tables.push_back({.name = layer.table,
                      .width = layer.width,
                      .dense_rows = layer.kind->parameters(layer).rows,
                      .optimizer = dense});
  }
  return tables;
}

Json TwoTowers::ToJson() const {
  return {{"options", rowmill::ToJson(TwoTowerOptions(options).List())},
          {"has_times", has_times},
          {"user_columns", ColumnsToJson(user_columns)},
          {"item_columns", ColumnsToJson(item_columns)}};
}

TwoTowers TwoTowers::FromJson(const Json& json) {
  TwoTowers model;
  FillUnset(model.options.List(), json.at("options"));
  Validate(model.options.List());
  model.has_times = json.at("has_times");
  model.options.Complete(model.has_times);
  model.user_columns = ColumnsFromJson(json.at("user_columns"));
  model.item_columns = ColumnsFromJson(json.at("item_columns"));
  return model;
}

}  // namespace rowmill::models
