#include "jobs/schedulers/process_tree.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "base/os/clock.h"
#include "base/os/machine.h"
#include "base/os/process.h"

namespace rowmill::jobs {
namespace {

// Positions in /proc/PID/stat, counted from the field after the name.
enum StatField { kParent = 1, kFirstTime = 11, kLastTime = 14, kResidentPages = 21 };

std::optional<Descendant> Examine(pid_t pid) {
  const std::vector<std::string> fields = ProcessStat(pid);
  if (fields.size() <= kResidentPages) return std::nullopt;
  const auto number = [&](int field) { return std::strtoll(fields[field].data(), nullptr, 10); };
  int64_t ticks = 0;
  for (int field = kFirstTime; field <= kLastTime; ++field) ticks += number(field);
  return Descendant{
      .pid = pid,
      .parent = static_cast<pid_t>(number(kParent)),
      .cpu_seconds = static_cast<double>(ticks) / static_cast<double>(sysconf(_SC_CLK_TCK)),
      .resident_bytes = static_cast<uint64_t>(number(kResidentPages) * sysconf(_SC_PAGESIZE))};
}

}  // namespace

void AdoptOrphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

std::vector<Descendant> Descendants() {
  std::multimap<pid_t, Descendant> by_parent;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const pid_t pid = std::atoi(entry.path().filename().c_str());
    if (const auto process = pid > 0 ? Examine(pid) : std::nullopt)
      by_parent.emplace(process->parent, *process);
  }
  std::vector<Descendant> found;
  const auto add_children = [&](pid_t parent) {
    while (auto child = by_parent.extract(parent)) found.push_back(child.mapped());
  };
  add_children(getpid());
  for (size_t next = 0; next < found.size();) add_children(found[next++].pid);
  return found;
}

void ReapOrphans(pid_t kept) {
  for (siginfo_t child{}; waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0; child = {}) {
    if (child.si_pid == 0 || child.si_pid == kept) return;
    waitpid(child.si_pid, nullptr, 0);
  }
}

void SignalDescendants(int number) {
  for (const Descendant& process : Descendants()) kill(process.pid, number);
}

void KillDescendants() {
  // A process that is stuck in a driver cannot die until that returns.
  constexpr double kTimeout = 10;
  for (const double deadline = Now() + kTimeout; Now() < deadline; Sleep(0.005)) {
    pid_t reaped = 0;
    do {
      reaped = waitpid(-1, nullptr, WNOHANG);
    } while (reaped > 0);
    if (reaped < 0) return;
    SignalDescendants(SIGKILL);
  }
}

}  // namespace rowmill::jobs
