#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_fwd.h"

namespace rowmill {

// The library could tell a callback of the depth, but then it takes quadratic time for an array of
// objects.
Json ParseShallow(const std::string& text) {
  constexpr int64_t kMaxDepth = 32;
  int64_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (c == '\\') ++i;
    if (in_string) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kMaxDepth) throw InputError("it is nested too deeply");
  }
  return Json::parse(text);
}

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rowmill
