#include "model/architecture.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/error.h"
#include "base/text.h"

namespace rowmill {
namespace {

constexpr std::array<std::string_view, 8> kTypeNames = {
    "input", "first_order", "linear", "pair_sum", "pair_dots", "concat", "cross", "sum"};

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
      return layer.width == model.fields * model.dim + model.numbers;
    case LayerType::kFirstOrder:
      return layer.width == 1 && !model.has_first_order();
    case LayerType::kLinear:
      return inputs.size() == 1;
    case LayerType::kPairSum:
      return vectors && layer.width == 1;
    case LayerType::kPairDots:
      return vectors && layer.width == total / model.dim * (total / model.dim - 1) / 2;
    case LayerType::kConcat:
      return layer.width == total;
    case LayerType::kCross:
      return inputs.size() == 3 && same_widths;
    case LayerType::kSum:
      return same_widths;
  }
  return false;
}

}  // namespace

bool Architecture::has_first_order() const {
  return std::ranges::count(layers, LayerType::kFirstOrder, &LayerSpec::type) != 0;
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
  return {{"fields", fields}, {"numbers", numbers}, {"dim", dim}, {"layers", std::move(list)}};
}

Architecture Architecture::FromJson(const Json& json) {
  Architecture model{json.at("fields"), json.at("numbers"), json.at("dim")};
  for (const Json& entry : json.at("layers")) {
    const std::string type = entry.at("type");
    const auto* found = std::ranges::find(kTypeNames, type);
    if (found == kTypeNames.end()) throw InputError("unknown layer type '{}'", Printable(type));
    LayerSpec layer{static_cast<LayerType>(found - kTypeNames.begin()),
                    entry.at("width"),
                    {},
                    entry.value("table", ""),
                    entry.value("relu", false),
                    entry.value("constant", 0.0)};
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
