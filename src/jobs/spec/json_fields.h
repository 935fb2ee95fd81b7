// A struct that lists its fields once, in a static `Fields(self, visit)`, converts to and from
// JSON. An empty optional is null.
#pragma once

#include <nlohmann/json.hpp>

#include <optional>

#include "base/json_fwd.h"

namespace rowmill {

template <class T>
concept HasFields = requires(T value) {
  T::Fields(value, [](const char* /*name*/, auto& /*field*/) {});
};

template <class T>
void Store(Json& json, const T& value) {
  json = value;
}
template <class T>
void Store(Json& json, const std::optional<T>& value) {
  if (value) json = *value;
}

template <class T>
void Load(const Json& json, T& value) {
  json.get_to(value);
}
template <class T>
void Load(const Json& json, std::optional<T>& value) {
  value.reset();
  if (!json.is_null()) json.get_to(value.emplace());
}

template <HasFields T>
void to_json(Json& json, const T& value) {
  T::Fields(value, [&](const char* name, const auto& field) { Store(json[name], field); });
}

template <HasFields T>
void from_json(const Json& json, T& value) {
  T::Fields(value, [&](const char* name, auto& field) { Load(json.at(name), field); });
}

}  // namespace rowmill
