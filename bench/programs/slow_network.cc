// Runs shell commands as hosts of a network with delay, on a kernel that may have no `tc netem`.
// Host i is a network namespace with the address 10.77.0.i, from 1. Its one link is a TUN device,
// from which this program takes each IP packet, to hand it to its destination half a round trip
// later. TCP's handshakes, acknowledgements and windows thus feel the delay too. Bandwidth is not
// limited. Once all hosts have ended, it prints their CPU time and its own.
//
// Usage: unshare --map-root-user bench_slow_network ROUND_TRIP_SECONDS COMMAND...

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <netinet/ip.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <deque>

#include "base/os/clock.h"
#include "base/os/descriptor.h"
#include "processes.h"

namespace rowmill {
namespace {

// Leads each packet, so that TCP may hand over 64 KiB at once, as it does to a network card.
constexpr size_t kOffloadHeader = 10;

void Require(bool worked, std::string_view what) {
  if (!worked) throw Error("cannot {}: {}", what, SystemMessage(errno));
}

// Moves this process to a new namespace, and returns the far end of that one's link.
Descriptor EnterNewHost() {
  Require(unshare(CLONE_NEWNET) == 0, "make a network namespace");
  Descriptor link(open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC));
  ifreq request{};
  std::string_view("wire").copy(request.ifr_name, IFNAMSIZ);
  request.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
  Require(link && ioctl(link.get(), TUNSETIFF, &request) == 0 &&
              ioctl(link.get(), TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) == 0,
          "make a TUN device");
  return link;
}

double CpuSeconds(const rusage& use) {
  return static_cast<double>(use.ru_utime.tv_sec + use.ru_stime.tv_sec) +
         static_cast<double>(use.ru_utime.tv_usec + use.ru_stime.tv_usec) / 1e6;
}

class Network {
 public:
  explicit Network(double round_trip) : delay_(round_trip / 2) {}

  void StartHost(const std::string& command) {
    links_.push_back(EnterNewHost());
    polled_.push_back({.fd = links_.back().get(), .events = POLLIN});
    const std::string script = fmt::format(
        "ip address add 10.77.0.{}/24 dev wire && ip link set wire up && "
        "ip link set lo up && exec {}",
        links_.size(), command);
    hosts_.push_back(StartChild(
        [&] { Require(execlp("sh", "sh", "-c", script.c_str(), nullptr) == 0, "start a shell"); }));
  }

  // Returns each host's CPU seconds.
  std::vector<double> Run() {
    prctl(PR_SET_TIMERSLACK, 1);
    std::vector<double> seconds;
    while (seconds.size() < hosts_.size()) {
      Receive();
      Deliver();
      int status = 0;
      rusage use{};
      if (wait4(hosts_[seconds.size()], &status, WNOHANG, &use) <= 0) continue;
      if (status != 0) throw Error("host {} has failed", seconds.size() + 1);
      seconds.push_back(CpuSeconds(use));
    }
    return seconds;
  }

 private:
  struct Packet {
    double due = 0;
    std::string bytes;
  };

  // Waits no longer than until the next packet is due.
  void Receive() {
    const double wait = in_flight_.empty() ? 0.1 : in_flight_.front().due - Now();
    const timespec limit{.tv_nsec = static_cast<int64_t>(std::clamp(wait, 0.0, 0.1) * 1e9)};
    ppoll(polled_.data(), polled_.size(), &limit, nullptr);
    for (const pollfd& link : polled_) {
      if (link.revents == 0) continue;
      for (ssize_t size = 0; (size = read(link.fd, buffer_.data(), buffer_.size())) > 0;)
        in_flight_.push_back({Now() + delay_, buffer_.substr(0, size)});
    }
  }

  void Deliver() {
    for (; !in_flight_.empty() && in_flight_.front().due <= Now(); in_flight_.pop_front()) {
      const std::string& bytes = in_flight_.front().bytes;
      iphdr header{};
      bytes.copy(reinterpret_cast<char*>(&header), sizeof header, kOffloadHeader);
      const size_t host = (ntohl(header.daddr) & 0xff) - size_t{1};
      if (header.version != IPVERSION || host >= links_.size()) continue;
      // A link that is not yet up loses the packet, as any would.
      Require(write(links_[host].get(), bytes.data(), bytes.size()) > 0 || errno == EIO,
              "deliver a packet");
    }
  }

  double delay_;
  std::vector<pid_t> hosts_;
  std::vector<Descriptor> links_;
  std::vector<pollfd> polled_;
  std::deque<Packet> in_flight_;
  std::string buffer_ = std::string(kOffloadHeader + IP_MAXPACKET, '\0');
};

}  // namespace
}  // namespace rowmill

int main(int argc, char** argv) try {
  using namespace rowmill;
  if (argc < 3) throw InputError("usage: bench_slow_network ROUND_TRIP_SECONDS COMMAND...");
  Network network(std::stod(argv[1]));
  for (int host = 2; host < argc; ++host) network.StartHost(argv[host]);
  const std::vector<double> seconds = network.Run();
  rusage own{};
  getrusage(RUSAGE_SELF, &own);
  fmt::print("{{\"host_cpu_seconds\": [{}], \"relay_cpu_seconds\": {}}}\n",
             fmt::join(seconds, ", "), CpuSeconds(own));
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
