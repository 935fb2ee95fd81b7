// Keeps the threads of a pool together on a machine with several sockets. They pass much of their
// data to each other, which costs far more between sockets than within one.

#pragma once

#include <string>
#include <thread>
#include <vector>

namespace rowmill {

struct CpuSocket {
  std::vector<int> cpus;  // Those that this process may use.
  int cores = 0;          // A core may have two of them.
};

// The sockets of `cpus` as `folder` describes them, which is /sys/devices/system/cpu. That of
// `first_cpu` comes first.
std::vector<CpuSocket> SocketsOf(const std::vector<int>& cpus, int first_cpu,
                                 const std::string& folder);
// This process's, starting with the one that the caller is running on.
std::vector<CpuSocket> UsableSockets();

// Threads fill the cores of one socket after another, and only then share cores.
const CpuSocket& SocketOfThread(const std::vector<CpuSocket>& sockets, int thread);

// The kernel still moves it within the socket, so that it can avoid other processes.
void Pin(std::thread& thread, const CpuSocket& socket);

}  // namespace rowmill
