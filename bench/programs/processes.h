#pragma once

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "cluster/roles.h"

// The tasks of a benchmark's job, as forks of a parent that never uses gRPC itself.
namespace rowmill {

// Objects that the children started afterwards share with their parent, for as long as they live.
template <class T>
std::span<T> Shared(size_t count) {
  void* memory =
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ROWMILL_CHECK(memory != MAP_FAILED);
  std::uninitialized_value_construct_n(static_cast<T*>(memory), count);
  return {static_cast<T*>(memory), count};
}

// Runs `main` in a process that does not outlive this one.
inline pid_t StartChild(FunctionRef<void()> main) {
  const pid_t pid = fork();
  ROWMILL_CHECK(pid >= 0);
  if (pid != 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    main();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    _exit(1);
  }
  _exit(0);
}

// Collects the children that have ended, or all of them. Throws if one has failed.
inline void Reap(bool all) {
  for (int status = 0; waitpid(-1, &status, all ? 0 : WNOHANG) > 0;) {
    if (status != 0) throw Error("a task has failed");
  }
}

// Where servers that pick their own ports on loopback can be found.
class SharedAddresses {
 public:
  explicit SharedAddresses(size_t servers) : entries_(Shared<Entry>(servers)) {}

  cluster::ServerPlace PlaceOf(uint32_t server) const {
    return {"127.0.0.1:0", [&entry = entries_[server]](const std::string& address) {
              entry.size = address.copy(entry.text.data(), entry.text.size());
            }};
  }
  // Empty until that server listens.
  std::string operator()(uint32_t server) const {
    return {entries_[server].text.data(), entries_[server].size};
  }

 private:
  struct Entry {
    std::array<char, 32> text;
    std::atomic<size_t> size;
  };

  std::span<Entry> entries_;
};

}  // namespace rowmill
