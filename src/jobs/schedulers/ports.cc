#include "jobs/schedulers/ports.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/socket.h>

#include <array>
#include <random>

#include "base/error.h"
#include "base/log.h"
#include "net/address.h"

namespace rowmill::jobs {
namespace {

// Below the ports that Linux gives to outgoing connections, which would otherwise take one now and
// then before the task has bound it.
constexpr int64_t kFirstPort = 15000;
constexpr int64_t kPortCount = 15000;

}  // namespace

PortReservation::PortReservation(const std::vector<PortRequest>& requests,
                                 const std::string& task) {
  std::vector<const PortRequest*> unfixed;
  for (const PortRequest& request : requests) {
    int64_t taken = 0;
    while (request.first != 0 && taken < request.count &&
           Take(request.first + taken, request.label, Choice::kFixed))
      ++taken;
    if (taken == request.count) continue;
    unfixed.push_back(&request);
    by_label_[request.label].clear();
    if (request.first == 0) continue;
    log::Warning("{} cannot have port {} for '{}', so its variables name another", task,
                 request.first + taken, request.label);
  }
  const int64_t start = std::random_device()();
  int64_t tried = 0;
  for (const PortRequest* request : unfixed) {
    while (std::ssize(by_label_[request->label]) < request->count) {
      if (tried == kPortCount) throw Error("{} finds no free port for '{}'", task, request->label);
      Take(kFirstPort + (start + tried++) % kPortCount, request->label, Choice::kAny);
    }
  }
}

bool PortReservation::Take(int64_t port, const std::string& label, Choice choice) {
  Descriptor holder(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!holder) throw Error("cannot reserve a port: {}", SystemMessage(errno));
  const auto number = static_cast<uint16_t>(port);
  const sockaddr_in address{AF_INET, htons(number), {INADDR_ANY}};
  const auto reuse = [&](int value) {
    setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &value, sizeof value);
  };
  const auto try_bind = [&] {
    return bind(holder.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  };
  if (!try_bind()) {
    // A connection that an earlier run has closed keeps its port for a minute from any task that
    // does not set SO_REUSEADDR, so such a port is given only to one that asks for it. The option
    // is then cleared, since two sockets that have it may share a port.
    if (choice == Choice::kAny) return false;
    reuse(1);
    if (!try_bind()) return false;
    reuse(0);
  }
  sockets_.push_back(std::move(holder));  // It does not listen, so nothing can connect.
  by_label_[label].push_back(number);
  return true;
}

std::string AddressForOtherHosts() {
  std::string found = net::OwnNetworkAddress();
  ifaddrs* list = nullptr;
  // Debian gives a host's own name a loopback address.
  if (!found.empty() || getifaddrs(&list) != 0) return found;
  for (const ifaddrs* entry = list; entry != nullptr && found.empty(); entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET ||
        (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING)
      continue;
    std::array<char, INET_ADDRSTRLEN> text{};
    found = inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr,
                      text.data(), text.size());
  }
  freeifaddrs(list);
  return found;
}

}  // namespace rowmill::jobs
