#include "net/address.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/text.h"

namespace rowmill::net {

Address Address::Parse(std::string_view text, std::string_view source) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const std::string_view port = colon == text.npos ? "" : text.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto is_allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || (bracketed && c == ':');
  };

  Address address{host.empty() ? "127.0.0.1" : std::string(host)};
  const auto [stop, error] = std::from_chars(port.begin(), port.end(), address.port);
  if (error != std::errc() || stop != port.end() || !std::ranges::all_of(host, is_allowed)) {
    throw InputError("{}: '{}' is not HOST:PORT", source, Printable(text));
  }
  return address;
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

bool Address::is_loopback() const {
  const bool numeric = std::ranges::all_of(host, [](char c) { return IsDigit(c) || c == '.'; });
  return EqualsIgnoringCase(host, "localhost") || host == "::1" ||
         (numeric && host.starts_with("127."));
}

std::string OwnNetworkAddress() {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(HostName().c_str(), nullptr, &hints, &list) != 0) return "";
  std::string found;
  for (const addrinfo* entry = list; entry != nullptr && found.empty(); entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    const Address address{text.data()};
    if (!address.is_loopback() && !address.host.starts_with("fe80:")) found = address.host;
  }
  freeaddrinfo(list);
  return found;
}

}  // namespace rowmill::net
