#include <nlohmann/json.hpp>

#include "base/json_fwd.h"

namespace rowmill {

std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace rowmill
