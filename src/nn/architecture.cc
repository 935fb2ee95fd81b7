#include "nn/architecture.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "base/text.h"
#include "nn/head.h"
#include "nn/layer_kinds.h"

namespace rowmill::nn {
namespace {

constexpr std::array<std::string_view, 3> kReductionNames = {"one", "sum", "max"};

// Whether `layer` can follow the layers that `model` has so far.
bool Fits(const Architecture& model, const LayerSpec& layer) {
  for (const Slice& input : layer.inputs) {
    if (input.layer >= model.layers.size()) return false;
    const size_t available = model.layers[input.layer].width;
    if (input.first > available || input.width > available - input.first) return false;
    if (!layer.kind->joins_axes && model.layers[input.layer].axis != layer.axis) return false;
  }
  // A sequence starts at a layer of items, and is carried on by layers that work row by row.
  if (layer.axis.kind == Axis::kItems &&
      (!layer.kind->takes_items || (layer.inputs.empty() && layer.kind != &kItemsLayer)))
    return false;
  return model.layers.empty() == (layer.kind == &kInputLayer) && layer.kind->fits(model, layer);
}

const LayerKind* KindNamed(const std::string& name) {
  const auto* found = std::ranges::find(kLayerKinds, name, &LayerKind::name);
  if (found == kLayerKinds.end()) throw InputError("unknown layer type '{}'", Printable(name));
  return *found;
}

std::vector<Objective> ObjectivesFromJson(const Json& json) {
  const auto task_of = [](const Json& entry) {
    return data::Named<data::Task>(data::kTaskNames, entry.at("task").get<std::string>(), "task");
  };
  std::vector<Objective> several;
  for (const Json& label : json.value("labels", Json::array()))
    several.push_back({.task = task_of(label), .share = label.at("share")});
  if (!several.empty()) return several;
  return {{.task = task_of(json), .offset = json.at("training_offset")}};
}

}  // namespace

Slice Architecture::Append(LayerSpec layer) {
  const auto has_parameters = [](const LayerSpec& each) {
    return each.kind->parameters != nullptr;
  };
  if (has_parameters(layer) && layer.table_index == kNoTable) {
    layer.table_index =
        sparse_tables() + static_cast<size_t>(std::ranges::count_if(layers, has_parameters));
  }
  layers.push_back(std::move(layer));
  return {.layer = layers.size() - 1, .first = 0, .width = outputs()};
}

void Architecture::AddLabelHeads() {
  const Slice all{.layer = layers.size() - 1, .width = outputs()};
  for (size_t i = 0; i < objectives.size(); ++i)
    heads.push_back(std::make_shared<LabelHead>(objectives.size() == 1 ? all : all.Sub(i, 1), i));
}

size_t Architecture::first_order_width() const {
  const auto found = std::ranges::find(layers, &kFirstOrderLayer, &LayerSpec::kind);
  return found != layers.end() ? found->width : 0;
}

Json Architecture::ToJson() const {
  Json list = Json::array();
  for (const LayerSpec& layer : layers) {
    Json entry = {{"type", layer.kind->name}, {"width", layer.width}, {"inputs", Json::array()}};
    for (const Slice& input : layer.inputs) {
      entry["inputs"].push_back(
          {{"layer", input.layer}, {"first", input.first}, {"width", input.width}});
    }
    if (layer.kind->parameters != nullptr) entry["table"] = layer.table;
    if (layer.kind == &kLinearLayer) entry["relu"] = layer.relu;
    if (!layer.constant.empty()) entry["constant"] = layer.constant;
    if (layer.axis.kind == Axis::kItems) entry["items_of"] = layer.axis.index;
    list.push_back(std::move(entry));
  }
  Json field_list = Json::array();
  for (const auto& [table, reduction] : fields) {
    field_list.push_back(
        {{"table", table}, {"reduction", kReductionNames[static_cast<size_t>(reduction)]}});
  }
  Json json = {{"fields", std::move(field_list)},
               {"table_dims", table_dims},
               {"dim", dim},
               {"numbers", dense_features},
               {"task", data::NameOf(objectives[0].task)},
               {"training_offset", objectives[0].offset},
               {"layers", std::move(list)}};
  for (size_t i = 0; i < objectives.size() && objectives.size() > 1; ++i) {
    json["labels"].push_back(
        {{"task", data::NameOf(objectives[i].task)}, {"share", objectives[i].share}});
  }
  if (has_counts()) json["counted_sets"] = counted_sets;
  for (const auto& [is_rate, mean, examples] : count_priors)
    json["count_priors"].push_back({{"is_rate", is_rate}, {"mean", mean}, {"examples", examples}});
  return json;
}

Architecture Architecture::FromJson(const Json& json) {
  Architecture model{.table_dims = json.at("table_dims").get<std::vector<size_t>>(),
                     .dim = json.at("dim"),
                     .dense_features = json.at("numbers"),
                     .counted_sets = json.value("counted_sets", uint32_t{0}),
                     .objectives = ObjectivesFromJson(json)};
  for (const Json& prior : json.value("count_priors", Json::array())) {
    model.count_priors.push_back({.is_rate = prior.at("is_rate"),
                                  .mean = prior.at("mean"),
                                  .examples = prior.at("examples")});
  }
  for (const Json& entry : json.at("fields")) {
    const std::string reduction = entry.at("reduction");
    const FieldSpec field{entry.at("table"), data::Named<FieldSpec::Reduction>(
                                                 kReductionNames, reduction, "reduction")};
    if (field.table >= model.table_dims.size() || model.table_dims[field.table] > model.dim)
      throw InputError("field {} does not fit its table", model.fields.size());
    model.fields.push_back(field);
  }
  for (const Json& entry : json.at("layers")) {
    LayerSpec layer{.kind = KindNamed(entry.at("type")),
                    .width = entry.at("width"),
                    .table = entry.value("table", ""),
                    .relu = entry.value("relu", false),
                    .constant = entry.value("constant", std::vector<double>())};
    for (const Json& input : entry.at("inputs")) {
      layer.inputs.push_back({input.at("layer"), input.at("first"), input.at("width")});
    }
    if (entry.contains("items_of")) layer.axis = {Axis::kItems, entry["items_of"]};
    if (!Fits(model, layer))
      throw InputError("layer {} does not fit its inputs", model.layers.size());
    model.Append(std::move(layer));
  }
  if (model.layers.size() < 2 || model.layers.back().axis != Axis())
    throw InputError("the model has no layer that gives its outputs");
  if ((model.objectives.size() > 1 && model.objectives.size() != model.outputs()) ||
      model.count_priors.size() != (model.has_counts() ? model.outputs() : 0)) {
    throw InputError("its labels or counts do not match its outputs");
  }
  model.AddLabelHeads();
  return model;
}

}  // namespace rowmill::nn
