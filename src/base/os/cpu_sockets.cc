#include "base/os/cpu_sockets.h"

#include <fmt/format.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <set>

namespace rowmill {

std::vector<CpuSocket> SocketsOf(const std::vector<int>& cpus, int first_cpu,
                                 const std::string& folder) {
  // A machine that does not say has one socket.
  const auto topology = [&](int cpu, const char* name) {
    int value = 0;
    std::ifstream(fmt::format("{}/cpu{}/topology/{}", folder, cpu, name)) >> value;
    return value;
  };
  std::map<int, CpuSocket> by_id;
  std::map<int, std::set<int>> cores;
  for (const int cpu : cpus) {
    const int id = topology(cpu, "physical_package_id");
    by_id[id].cpus.push_back(cpu);
    by_id[id].cores += cores[id].insert(topology(cpu, "core_id")).second ? 1 : 0;
  }
  std::vector<CpuSocket> sockets;
  const int first_id = topology(first_cpu, "physical_package_id");
  for (const auto& [id, socket] : by_id)
    sockets.insert(id == first_id ? sockets.begin() : sockets.end(), socket);
  return sockets;
}

std::vector<CpuSocket> UsableSockets() {
  cpu_set_t allowed;
  std::vector<int> cpus;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return {};
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return SocketsOf(cpus, sched_getcpu(), "/sys/devices/system/cpu");
}

const CpuSocket& SocketOfThread(const std::vector<CpuSocket>& sockets, int thread) {
  size_t socket = 0;
  for (; thread >= sockets[socket].cores; socket = (socket + 1) % sockets.size())
    thread -= sockets[socket].cores;
  return sockets[socket];
}

// It is only a hint, so a refusal does not matter.
void Pin(std::thread& thread, const CpuSocket& socket) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (const int cpu : socket.cpus) CPU_SET(cpu, &cpus);
  pthread_setaffinity_np(thread.native_handle(), sizeof cpus, &cpus);
}

}  // namespace rowmill
