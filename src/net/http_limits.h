// The limits of an HTTP server.
#pragma once

#include <cstddef>

namespace rowmill::net {

// What bounds the memory and time that an HTTP server's clients can take. docs/serving.md states
// the defaults.
struct HttpLimits {
  // Fewer if the process may not open so many files. A server that is a sideline of its process
  // should ask for few.
  size_t connections = 10'000;
  size_t header_bytes = size_t{32} << 10;  // With the request line.
  size_t header_fields = 100;
  size_t body_bytes = size_t{4} << 20;  // Both before and after decompression.
  // Of all requests and responses together.
  size_t buffered_bytes = size_t{256} << 20;

  // Load balancers commonly keep a connection for 60 seconds, and must be the ones to close it.
  double idle_seconds = 75;
  // Each of these is for the whole part, however steadily its bytes move.
  double header_seconds = 10;  // Also for a TLS handshake.
  double body_seconds = 10;
  double write_seconds = 10;
  // What clients get to finish their requests once the server stops.
  double stop_seconds = 3;
};

}  // namespace rowmill::net
