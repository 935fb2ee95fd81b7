#include "net/listening_socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <string>

#include "base/error.h"

namespace rowmill::net {
namespace {

// Leaves the cause in errno if it fails.
bool BindAndListen(const Descriptor& listener, const addrinfo& place) {
  const auto set = [&](int level, int option, int value) {
    setsockopt(listener.get(), level, option, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  set(IPPROTO_TCP, TCP_NODELAY, 1);  // Connections inherit it.
  if (place.ai_family == AF_INET6) set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return bind(listener.get(), place.ai_addr, place.ai_addrlen) == 0 &&
         listen(listener.get(), SOMAXCONN) == 0;
}

uint16_t BoundPort(const Descriptor& listener) {
  sockaddr_in6 bound{};  // An IPv4 address has its port in the same place.
  socklen_t size = sizeof bound;
  getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &size);
  return ntohs(bound.sin6_port);
}

}  // namespace

Descriptor ListenOn(Address& address, std::string_view flag) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int failure =
      getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &list);
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);
  std::string cause = failure != 0 ? gai_strerror(failure) : "";
  for (const addrinfo* place = list; place != nullptr; place = place->ai_next) {
    Descriptor listener(socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (listener && BindAndListen(listener, *place)) {
      address.port = BoundPort(listener);
      return listener;
    }
    if (errno == EADDRINUSE) {
      cause = "the port is in use";
      break;
    }
    cause = errno == EADDRNOTAVAIL ? "the address is not this machine's" : SystemMessage(errno);
  }
  throw InputError("{}: cannot listen on {}: {}", flag, address.ToString(), cause);
}

size_t AllowConnections(size_t wanted) {
  constexpr rlim_t kFewestOtherFiles = 32;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur =
      std::clamp<rlim_t>(wanted + wanted / 4 + kFewestOtherFiles, files.rlim_cur, files.rlim_max);
  if (setrlimit(RLIMIT_NOFILE, &files) != 0) getrlimit(RLIMIT_NOFILE, &files);
  const rlim_t others =
      std::min(std::max(files.rlim_cur / 8, kFewestOtherFiles), files.rlim_cur / 2);
  return std::min<rlim_t>(wanted, files.rlim_cur - others);
}

}  // namespace rowmill::net
