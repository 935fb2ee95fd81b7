#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_fwd.h"

namespace rowmill {

Json ParseShallow(const std::string& text) {
  constexpr int kMaxDepth = 32;
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxDepth) throw InputError("it is nested too deeply");
    return true;
  });
}

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rowmill
