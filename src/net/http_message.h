// An HTTP request, its response and its errors.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace rowmill::net {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string target;  // The path and the query, as they were sent.
  HttpHeaders headers;
  std::string body;       // Without its chunking and compression.
  double arrived_at = 0;  // When its last byte came, by Now().

  // These give an empty text for what is not there. Escapes such as %20 are decoded.
  std::string Path() const;
  std::string Parameter(std::string_view name) const;
  // The first of that name, in any letter case.
  std::string_view Header(std::string_view name) const;
};

struct HttpResponse {
  int status = 200;
  std::string type = "text/plain";
  std::string body;
  HttpHeaders headers;
};

// Refuses a request with this status.
class HttpError : public Error {
 public:
  HttpError(int status, std::string_view cause, HttpHeaders headers = {})
      : Error("{}", cause), status_(status), headers_(std::move(headers)) {}

  static HttpError BodyTooLarge(size_t limit);

  int status() const { return status_; }
  const HttpHeaders& headers() const { return headers_; }

 private:
  int status_;
  HttpHeaders headers_;
};

// Throws a 405 unless the request has this method. HEAD will do for GET.
void RequireMethod(const HttpRequest& request, const std::string& method);

}  // namespace rowmill::net
