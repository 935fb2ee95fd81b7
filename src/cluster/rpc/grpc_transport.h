// Implements Transport with gRPC.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "cluster/rpc/job_key.h"
#include "cluster/rpc/transport.h"

namespace rowmill::cluster {

struct GrpcOptions {
  // Without a key, nothing is checked or encrypted.
  std::optional<JobKey> key;
  // TLS is used for every address but loopback. This adds loopback, for measuring and testing.
  bool tls_on_loopback = false;
  // A message is sent as a stream of frames of at most this size, so it has no limit of its own.
  size_t frame_bytes = size_t{64} << 20;
};

// The real clock and network. This is the only code that sees gRPC.
std::unique_ptr<Transport> MakeGrpcTransport(GrpcOptions options);

}  // namespace rowmill::cluster
