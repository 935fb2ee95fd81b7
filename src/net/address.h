// A host and a port.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rowmill::net {

struct Address {
  std::string host;  // Without brackets.
  uint16_t port = 0;

  // HOST:PORT or [IPV6]:PORT. An empty host is loopback. Throws an InputError that names `source`.
  static Address Parse(std::string_view text, std::string_view source);
  std::string ToString() const;
  // By how it is written, so that both ends agree without asking DNS.
  bool is_loopback() const;
};

// This host's address as other hosts would resolve its name. Empty if that gives only loopback.
std::string OwnNetworkAddress();

// Where a server must listen that other hosts know by this address. It waits for so long for a name
// that DNS does not have yet.
Address AddressToListenOn(const Address& listed, double seconds);

}  // namespace rowmill::net
