#include "models/retrieval/two_towers.h"

#include <nlohmann/json.hpp>

#include "base/json_fields.h"
#include "base/random.h"
#include "models/retrieval/sampled_softmax.h"
#include "nn/layer_kinds.h"

namespace rowmill::data {
ROWMILL_JSON_FIELDS(FeatureColumn, name, edges)
}  // namespace rowmill::data

namespace rowmill::models {

OptionList TwoTowerOptions::List() {
  return {{"dim", &dim, "N", "The width of a user's or an item's vector. Default: 128", 2, 4096},
          {"negatives", &negatives, "N", "How many items each lane draws as false. Default: 511", 1,
           65536},
          {"temperature", &temperature, "X", "The loss divides cosines by this. Default: 0.1", 1e-3,
           100}};
}

void TwoTowerOptions::Complete() {
  dim = dim.value_or(128);
  negatives = negatives.value_or(511);
  temperature = temperature.value_or(0.1);
}

std::vector<float> PriorLogits(std::span<const uint32_t> counts) {
  constexpr double kPower = 0.75;
  double sum = 0;
  double items = 0;
  for (const uint32_t count : counts) {
    sum += count == 0 ? 0 : Log(count);
    items += count == 0 ? 0 : 1;
  }
  std::vector<float> priors(counts.size());
  for (size_t i = 0; i < counts.size(); ++i)
    priors[i] = counts[i] == 0 ? 0 : static_cast<float>(kPower * (Log(counts[i]) - sum / items));
  return priors;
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
    const nn::Slice dropped = model.Append({.kind = &nn::kDropoutLayer,
                                            .width = dim(),
                                            .inputs = {items},
                                            .constant = {0.4},
                                            .axis = recent});
    parts.push_back(model.Append({&nn::kAttendLayer, dim(), {dropped, scores}}));
  } else {
    parts.push_back(look_up(kHistory, kItems));
  }
  const nn::Slice user = model.Append({.kind = &nn::kSumLayer,
                                       .width = dim(),
                                       .inputs = parts,
                                       .constant = std::vector<double>(dim())});
  model.heads = {MakeSampledSoftmax(user, static_cast<float>(options.temperature.value()),
                                    static_cast<size_t>(options.negatives.value()))};
  return model;
}

std::vector<table::TableSpec> TwoTowers::TablesFor(uint64_t seed, const table::Optimizer& sparse,
                                                   const table::Optimizer& dense) const {
  std::vector<table::TableSpec> tables;
  for (const char* name : {"items", "users", "features"}) {
    const table::Initializer random{.seed = Random(seed, Purpose::kInitialRow).At(tables.size()),
                                    .scale = tables.empty() ? 0.08F : 0.02F,
                                    .random_width = dim()};
    tables.push_back({.name = name, .width = dim(), .initializer = random, .optimizer = sparse});
  }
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
          {"user_columns", user_columns},
          {"item_columns", item_columns}};
}

TwoTowers TwoTowers::FromJson(const Json& json) {
  TwoTowers model;
  FillUnset(model.options.List(), json.at("options"));
  Validate(model.options.List());
  model.has_times = json.at("has_times");
  model.options.Complete();
  json.at("user_columns").get_to(model.user_columns);
  json.at("item_columns").get_to(model.item_columns);
  return model;
}

}  // namespace rowmill::models
