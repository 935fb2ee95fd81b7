// The project's JSON type, and safe ways to parse and print it.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace rowmill {

template <class T, class = void>
struct JsonConversion : nlohmann::adl_serializer<T> {};

// Asked for an integer, the library would cast any number to it. This throws a JSON exception for
// one that would not survive that.
template <std::integral T>
requires(!std::same_as<T, bool>) struct JsonConversion<T> : nlohmann::adl_serializer<T> {
  template <class Value>
  static void from_json(const Value& json, T& out) {  // NOLINT(readability-identifier-naming)
    using Limits = std::numeric_limits<T>;
    bool fits = true;
    if (json.is_number_float()) {
      const double value = json.template get<double>();
      fits = value == std::trunc(value) && value >= static_cast<double>(Limits::min()) &&
             value < std::ldexp(1.0, Limits::digits);
    } else if (json.is_number_unsigned()) {
      fits = std::in_range<T>(json.template get_ref<const uint64_t&>());
    } else if (json.is_number()) {
      fits = std::in_range<T>(json.template get_ref<const int64_t&>());
    }
    if (!fits) {
      throw Value::out_of_range::create(406, json.dump() + " is not a whole number in range",
                                        &json);
    }
    nlohmann::adl_serializer<T>::from_json(json, out);
  }
};

// An empty optional is null, in both directions.
template <class T>
struct JsonConversion<std::optional<T>> {
  template <class Value>
  static void to_json(Value& json, const std::optional<T>& value) {
    json = value ? Value(*value) : Value();
  }

  template <class Value>
  static void from_json(const Value& json, std::optional<T>& out) {
    out.reset();
    if (!json.is_null()) json.get_to(out.emplace());
  }
};

template <template <class, class, class...> class Map>
using JsonWith = nlohmann::basic_json<Map, std::vector, std::string, bool, int64_t, uint64_t,
                                      double, std::allocator, JsonConversion>;

// Include <nlohmann/json.hpp> to use one. It is slow to compile, so headers do not.
using Json = JsonWith<nlohmann::ordered_map>;

// Throws an InputError for deep nesting, which would overflow the stack, and a JSON exception for
// any other fault.
Json ParseShallow(const std::string& text);

// Never throws: bytes that are not UTF-8, as in some file names, become U+FFFD.
std::string Dump(const Json& json, int indent = -1);

}  // namespace rowmill
