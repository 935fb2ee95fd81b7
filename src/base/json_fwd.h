#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>

namespace rowmill {

// Include <nlohmann/json.hpp> to use one. It is slow to compile, so headers do not.
using Json = nlohmann::ordered_json;

// Throws an InputError for deep nesting, which would overflow the stack, and a JSON exception for
// any other fault.
Json ParseShallow(const std::string& text);

// Never throws: bytes that are not UTF-8, as in some file names, become U+FFFD.
std::string Dump(const Json& json, int indent = -1);

}  // namespace rowmill
