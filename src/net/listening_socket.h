// Opens a server's socket.
#pragma once

#include <cstddef>
#include <string_view>

#include "base/os/descriptor.h"
#include "net/address.h"

namespace rowmill::net {

// A TCP socket that listens on `address` and never blocks. Port 0 is replaced by the one that was
// chosen. Throws an InputError that names `flag`.
Descriptor ListenOn(Address& address, std::string_view flag);

// Raises the process's limit on open files to suit so many connections, as far as it may. Returns
// how many of them fit beside the files that the process needs for itself.
size_t AllowConnections(size_t wanted);

}  // namespace rowmill::net
