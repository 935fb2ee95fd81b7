// Converts a struct to and from a JSON object, given the names of its members.
#pragma once

#include <nlohmann/json.hpp>

#include "base/json_fwd.h"

// NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE for our Json type, which the library's macro does not accept
// before version 3.12. It stands in the struct's namespace. Reading requires every member.
#define ROWMILL_JSON_FIELDS(Type, ...)                                         \
  inline void to_json(Json& nlohmann_json_j, const Type& nlohmann_json_t) {    \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))   \
  }                                                                            \
  inline void from_json(const Json& nlohmann_json_j, Type& nlohmann_json_t) {  \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM, __VA_ARGS__)) \
  }

// The same for a struct that is stored, and may gain members. One that is absent keeps its default.
#define ROWMILL_JSON_FIELDS_WITH_DEFAULTS(Type, ...)                                        \
  inline void to_json(Json& nlohmann_json_j, const Type& nlohmann_json_t) {                 \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_TO, __VA_ARGS__))                \
  }                                                                                         \
  inline void from_json(const Json& nlohmann_json_j, Type& nlohmann_json_t) {               \
    const Type nlohmann_json_default_obj;                                                   \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NLOHMANN_JSON_FROM_WITH_DEFAULT, __VA_ARGS__)) \
  }
