#include "net/address.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/os/clock.h"
#include "base/os/interrupt.h"
#include "base/os/machine.h"
#include "base/os/process.h"
#include "base/text.h"

namespace rowmill::net {
namespace {

std::vector<std::string> Resolve(const std::string& name) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(name.c_str(), nullptr, &hints, &list) != 0) return {};
  std::vector<std::string> hosts;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    getnameinfo(entry->ai_addr, entry->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    hosts.emplace_back(text.data());
  }
  freeaddrinfo(list);
  return hosts;
}

}  // namespace

Address Address::Parse(std::string_view text, std::string_view source) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const std::string_view port = colon == text.npos ? "" : text.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto is_allowed = [&](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || (bracketed && c == ':');
  };

  const auto number = ParseInteger<decltype(Address::port)>(port);
  if (!number || !std::ranges::all_of(host, is_allowed))
    throw InputError("{}: '{}' is not HOST:PORT", source, Printable(text));
  return {.host = host.empty() ? "127.0.0.1" : std::string(host), .port = *number};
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
  for (const std::string& host : Resolve(HostName())) {
    if (!Address{host}.is_loopback() && !host.starts_with("fe80:")) return host;
  }
  return "";
}

Address AddressToListenOn(const Address& listed, double seconds) {
  // Debian gives a host's own name this address, which is not the one that other hosts find.
  constexpr std::string_view kOwnName = "127.0.1.1";
  if (listed.is_loopback()) return listed;
  std::vector<std::string> hosts;
  for (const double deadline = Now() + seconds; (hosts = Resolve(listed.host)).empty();
       Sleep(0.2)) {
    ThrowIfInterrupted();
    if (Now() > deadline) throw Error("cannot listen on {}: there is no such name", listed.host);
    log::InfoOnce(fmt::format("waiting for DNS to have the name {}", listed.host));
  }
  return std::ranges::count(hosts, kOwnName) == 0 ? listed : Address{"0.0.0.0", listed.port};
}

}  // namespace rowmill::net
