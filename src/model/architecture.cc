#include "model/architecture.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"

namespace rowmill {
namespace {

constexpr std::array<std::string_view, 9> kTypeNames = {"input",    "first_order", "linear",
                                                        "pair_sum", "id_pairs",    "pair_dots",
                                                        "concat",   "cross",       "sum"};
constexpr std::array<std::string_view, 3> kReductionNames = {"one", "sum", "max"};

// Whether `layer` can follow the layers that `model` has so far.
bool Fits(const Architecture& model, const LayerSpec& layer) {
  const std::vector<Slice>& inputs = layer.inputs;
  size_t total = 0;
  for (const Slice& input : inputs) {
    if (input.layer >= model.layers.size()) return false;
    const size_t available = model.layers[input.layer].width;
    if (input.first > available || input.width > available - input.first) return false;
    total += input.width;
  }
  const bool same_widths =
      std::ranges::count(inputs, layer.width, &Slice::width) == std::ssize(inputs);
  const bool vectors = inputs.size() == 1 && model.dim != 0 && total % model.dim == 0;
  if (model.layers.empty() != (layer.type == LayerType::kInput)) return false;
  switch (layer.type) {
    case LayerType::kInput:
      return layer.width == model.vectors_width() + model.numbers;
    case LayerType::kFirstOrder:
      return layer.width != 0 && model.first_order_width() == 0;
    case LayerType::kLinear:
      return inputs.size() == 1;
    case LayerType::kPairSum:
      return vectors && layer.width == 1;
    case LayerType::kIdPairs:
      return vectors && inputs[0].layer == 0 && inputs[0].first == 0 &&
             total == model.vectors_width() && (layer.width == 1 || layer.width == model.dim) &&
             std::ranges::count(model.layers, layer.type, &LayerSpec::type) == 0;
    case LayerType::kPairDots:
      return vectors && layer.width == total / model.dim * (total / model.dim - 1) / 2;
    case LayerType::kConcat:
      return layer.width == total;
    case LayerType::kCross:
      return inputs.size() == 3 && same_widths;
    case LayerType::kSum:
      return same_widths && layer.constant.size() == layer.width;
  }
  return false;
}

}  // namespace

size_t Architecture::first_order_width() const {
  const auto found = std::ranges::find(layers, LayerType::kFirstOrder, &LayerSpec::type);
  return found != layers.end() ? found->width : 0;
}

Json Architecture::ToJson() const {
  Json list = Json::array();
  for (const LayerSpec& layer : layers) {
    Json entry = {{"type", kTypeNames[static_cast<size_t>(layer.type)]},
                  {"width", layer.width},
                  {"inputs", Json::array()}};
    for (const Slice& input : layer.inputs) {
      entry["inputs"].push_back(
          {{"layer", input.layer}, {"first", input.first}, {"width", input.width}});
    }
    if (layer.type == LayerType::kLinear)
      entry.update({{"table", layer.table}, {"relu", layer.relu}});
    if (layer.type == LayerType::kSum) entry["constant"] = layer.constant;
    list.push_back(std::move(entry));
  }
  Json field_list = Json::array();
  for (const auto& [table, reduction] : fields) {
    field_list.push_back(
        {{"table", table}, {"reduction", kReductionNames[static_cast<size_t>(reduction)]}});
  }
  return {{"fields", std::move(field_list)},
          {"table_dims", table_dims},
          {"dim", dim},
          {"numbers", numbers},
          {"task", NameOf(objective.task)},
          {"training_offset", objective.offset},
          {"layers", std::move(list)}};
}

Architecture Architecture::FromJson(const Json& json) {
  Architecture model{
      .table_dims = json.at("table_dims").get<std::vector<size_t>>(),
      .dim = json.at("dim"),
      .numbers = json.at("numbers"),
      .objective = {Named<Task>(kTaskNames, json.at("task").get<std::string>(), "task"),
                    json.at("training_offset")}};
  for (const Json& entry : json.at("fields")) {
    const std::string reduction = entry.at("reduction");
    const FieldSpec field{entry.at("table"),
                          Named<FieldSpec::Reduction>(kReductionNames, reduction, "reduction")};
    if (field.table >= model.table_dims.size() || model.table_dims[field.table] > model.dim)
      throw InputError("field {} does not fit its table", model.fields.size());
    model.fields.push_back(field);
  }
  for (const Json& entry : json.at("layers")) {
    LayerSpec layer{Named<LayerType>(kTypeNames, entry.at("type").get<std::string>(), "layer type"),
                    entry.at("width"),
                    {},
                    entry.value("table", ""),
                    entry.value("relu", false),
                    entry.value("constant", std::vector<double>())};
    for (const Json& input : entry.at("inputs")) {
      layer.inputs.push_back({input.at("layer"), input.at("first"), input.at("width")});
    }
    if (!Fits(model, layer))
      throw InputError("layer {} does not fit its inputs", model.layers.size());
    model.layers.push_back(std::move(layer));
  }
  if (model.layers.size() < 2) throw InputError("the model has no layers");
  return model;
}

}  // namespace rowmill
