#include "net/http_message.h"

#include <algorithm>
#include <cstdint>

#include "base/text.h"

namespace rowmill::net {

std::string HttpRequest::Path() const {
  return PercentDecoded(std::string_view(target).substr(0, target.find('?')));
}

std::string HttpRequest::Parameter(std::string_view name) const {
  const size_t mark = target.find('?');
  if (mark == std::string::npos) return "";
  for (const std::string_view pair : Split(std::string_view(target).substr(mark + 1), '&')) {
    const size_t equals = pair.find('=');
    if (equals == pair.npos || pair.substr(0, equals) != name) continue;
    std::string value(pair.substr(equals + 1));
    std::ranges::replace(value, '+', ' ');
    return PercentDecoded(value);
  }
  return "";
}

std::string_view HttpRequest::Header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (EqualsIgnoringCase(key, name)) return value;
  }
  return "";
}

HttpError HttpError::BodyTooLarge(size_t limit) {
  return {413, fmt::format("the body is larger than {}, which is the limit", FormatBytes(limit))};
}

void RequireMethod(const HttpRequest& request, const std::string& method) {
  if (request.method == method || (request.method == "HEAD" && method == "GET")) return;
  throw HttpError(405, fmt::format("{} takes {}", Printable(request.Path()), method),
                  {{"Allow", method}});
}

}  // namespace rowmill::net
