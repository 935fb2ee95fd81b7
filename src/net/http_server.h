// The HTTP server behind `serve`, metrics and the job page.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>

#include "net/address.h"
#include "net/http_limits.h"
#include "net/http_message.h"
#include "net/socket_stream.h"

namespace rowmill::net {

// An event-driven HTTP/1.1 server: a connection takes a thread only while its request is computed.
// It serves from Start until it is destroyed, which lets the requests in progress finish.
class HttpServer {
 public:
  struct Options {
    Address address;
    // How many requests are computed at once. One more thread is always free for the rest.
    int threads = 1;
    HttpLimits limits;
    std::optional<TlsContext> tls;
  };

  // Makes the response to a request that has arrived with its body. It may take long.
  using Compute = std::function<HttpResponse(HttpRequest&)>;
  using Route = std::variant<HttpResponse, Compute>;

  // Several threads call these at once, and neither may block. Where `route` or a Compute throws,
  // an HttpError gives its own status, an InputError 400, and any other exception 500.
  struct Handlers {
    // Sees a request before its body. If it responds at once, the body is not read.
    std::function<Route(const HttpRequest&)> route;
    // Makes the response for every error, the server's own included. By default it is plain text.
    std::function<HttpResponse(const HttpError&)> refuse;
  };

  // Takes the port, or throws an InputError that names `flag`.
  HttpServer(Options options, std::string_view flag);
  ~HttpServer();

  // With the port that was chosen, if it was 0.
  const Address& address() const { return options_.address; }
  // What the limit on open files has left of `limits.connections`.
  size_t max_connections() const { return options_.limits.connections; }
  void Start(Handlers handlers);

 private:
  class Connection;
  class EventLoop;

  Options options_;
  std::unique_ptr<EventLoop> loop_;
};

}  // namespace rowmill::net
