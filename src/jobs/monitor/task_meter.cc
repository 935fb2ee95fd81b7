#include "jobs/monitor/task_meter.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/os/plain_files.h"
#include "base/os/process.h"

namespace rowmill::jobs {
namespace {

namespace fs = std::filesystem;

// Of a folder that may vanish meanwhile.
std::vector<fs::path> Entries(const std::string& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error))
    paths.push_back(entry->path());
  return paths;
}

std::set<uint64_t> SocketsOf(const std::vector<Descendant>& processes) {
  constexpr std::string_view kPrefix = "socket:[";
  std::set<uint64_t> inodes;
  for (const Descendant& process : processes) {
    for (const fs::path& link : Entries(fmt::format("/proc/{}/fd", process.pid))) {
      std::error_code ignored;
      const std::string target = fs::read_symlink(link, ignored);
      if (target.starts_with(kPrefix))
        inodes.insert(std::strtoull(&target[kPrefix.size()], nullptr, 10));
    }
  }
  return inodes;
}

// Linux counts bytes for each connection, but not for each process. False if it will not tell.
bool ForEachConnection(uint8_t family, FunctionRef<void(uint64_t inode, const tcp_info&)> visit) {
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  const struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP},
               {family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0, ~0U}};
  if (send(kernel.get(), &request, sizeof request, 0) < 0) return false;

  alignas(nlmsghdr) std::array<char, 1 << 15> buffer;
  for (ssize_t left = 0; (left = recv(kernel.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    for (auto* header = reinterpret_cast<nlmsghdr*>(buffer.data()); NLMSG_OK(header, left);
         header = NLMSG_NEXT(header, left)) {
      if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY) return header->nlmsg_type == NLMSG_DONE;
      auto* connection = static_cast<inet_diag_msg*>(NLMSG_DATA(header));
      int size = static_cast<int>(NLMSG_PAYLOAD(header, sizeof *connection));
      for (auto* attribute = reinterpret_cast<rtattr*>(connection + 1); RTA_OK(attribute, size);
           attribute = RTA_NEXT(attribute, size)) {
        if (attribute->rta_type != INET_DIAG_INFO) continue;
        tcp_info info{};
        std::memcpy(&info, RTA_DATA(attribute),
                    std::min<size_t>(sizeof info, RTA_PAYLOAD(attribute)));
        visit(connection->idiag_inode, info);
      }
    }
  }
  return false;
}

double SecondsOfEndedChildren() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

}  // namespace

Figures TaskMeter::Read() {
  const std::vector<Descendant> processes = Descendants();
  Figures reading = {{"seconds", Now() - started_at_}, {"cpu_seconds", SecondsOfEndedChildren()}};
  for (const Descendant& process : processes) {
    reading["cpu_seconds"] += process.cpu_seconds;
    reading["memory_bytes"] += static_cast<double>(process.resident_bytes);
  }
  if (!processes.empty()) AddTraffic(processes, reading);

  std::string metrics;
  for (const fs::path& file : Entries(metrics_folder())) {
    if (file.extension() == ".prom") metrics += ReadFrom(file);
  }
  AddTrainingFigures(metrics, reading);

  if (gpus_.empty() || processes.empty()) return reading;
  try {
    AddGpuFigures(Capture(GpuQuery()).Output(2), gpus_, reading);
  } catch (const Error&) {
    // No driver, or a slow one: the figures are absent.
  }
  return reading;
}

void TaskMeter::AddTraffic(const std::vector<Descendant>& processes, Figures& reading) {
  const std::set<uint64_t> inodes = SocketsOf(processes);
  std::map<uint64_t, Traffic> sockets;
  const auto count = [&](uint64_t inode, const tcp_info& info) {
    if (!inodes.contains(inode)) return;
    const Traffic& now = sockets[inode] = {info.tcpi_bytes_acked, info.tcpi_bytes_received};
    const Traffic& before = sockets_[inode];
    total_.sent += now.sent - std::min(now.sent, before.sent);
    total_.received += now.received - std::min(now.received, before.received);
  };
  if (!ForEachConnection(AF_INET, count)) return;
  ForEachConnection(AF_INET6, count);
  sockets_ = std::move(sockets);
  reading["sent_bytes"] = static_cast<double>(total_.sent);
  reading["received_bytes"] = static_cast<double>(total_.received);
}

}  // namespace rowmill::jobs
