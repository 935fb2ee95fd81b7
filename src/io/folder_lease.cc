#include "io/folder_lease.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/os/clock.h"
#include "base/os/descriptor.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "io/arrow_library.h"

namespace rowmill::io {
namespace {

using Seconds = std::chrono::duration<double>;

// The rest of the name is HOST-PID-START-FOLDER-NUMBER.
constexpr std::string_view kLeasePrefix = ".rowmill-writer-";

std::string HostTag() { return fmt::format("{:016x}", HashText(ProcessIdSpace())); }

// Tells a process from a later one with its id. Empty if it has ended, or is hidden from us.
std::string StartOf(pid_t pid) {
  constexpr size_t kState = 0;
  constexpr size_t kStartTime = 19;
  const std::vector<std::string> fields = ProcessStat(pid);
  if (fields.size() <= kStartTime) return "";
  return fields[kState] == "Z" ? "zombie" : fields[kStartTime];
}

// Tells a lease from the copy of it in a copy of its folder.
std::string InodeOf(const std::string& folder) {
  struct stat status {};
  stat(folder.c_str(), &status);
  return std::to_string(status.st_ino);
}

// Nothing if only the lease's heartbeat can tell.
std::optional<bool> HolderLivesHere(const std::string& folder, std::string_view name) {
  const std::vector<std::string_view> parts = Split(name.substr(kLeasePrefix.size()), '-');
  if (parts.size() != 5 || parts[0] != HostTag()) return std::nullopt;
  const pid_t pid = std::atoi(std::string(parts[1]).c_str());
  if (pid <= 0 || (kill(pid, 0) != 0 && errno == ESRCH)) return false;
  const std::string start = StartOf(pid);
  if (start.empty()) return std::nullopt;
  return start == parts[2] && InodeOf(folder) == parts[3];
}

// In seconds since 1970. Nothing if the file is gone.
std::optional<double> LastTouched(const std::string& path) {
  if (IsUrl(path)) {
    const std::optional<ObjectStore::Entry> object = StoreOf(path).Find(path);
    return object ? std::optional(object->modified) : std::nullopt;
  }
  // Opening it makes an NFS client ask the server again.
  const Descriptor refreshed(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return static_cast<double>(status.st_mtim.tv_sec) +
         1e-9 * static_cast<double>(status.st_mtim.tv_nsec);
}

// Does not bring back a lease that another process has removed.
void Touch(const std::string& path) try {
  if (!IsUrl(path)) {
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  } else if (LastTouched(path)) {
    SystemFiles().WriteAtomically(path, "");
  }
} catch (const Error&) {
  // The store may be back for the next heartbeat. If it is not, the next save says so.
}

void KeepTouching(const std::stop_token& stop, const std::string& path, Seconds interval) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any timer;
  while (!timer.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) Touch(path);
}

// Watches for a change of the file's time, since the hosts' clocks may differ by up to ten minutes.
bool HasHeartbeat(const std::string& path, const FolderLease::Timing& timing) {
  constexpr double kClockSkew = 600;
  const std::optional<double> first = LastTouched(path);
  if (first.value_or(0) + kClockSkew < WallTime()) return false;
  for (const double deadline = Now() + timing.expiry_seconds; Now() < deadline;) {
    std::this_thread::sleep_for(Seconds(timing.heartbeat_seconds / 10));
    if (const std::optional<double> touched = LastTouched(path); touched != first)
      return touched.has_value();
  }
  return false;
}

std::vector<std::string> LeasesIn(const std::string& folder) {
  std::vector<std::string> names = SystemFiles().List(folder);
  std::erase_if(names, [](const std::string& name) { return !FolderLease::IsLeaseFile(name); });
  return names;
}

}  // namespace

FolderLease::FolderLease(const std::string& folder, const Timing& timing)
    : folder_(folder), process_(getpid()) {
  static std::atomic<uint64_t> leases_made = 0;
  name_ = fmt::format("{}{}-{}-{}-{}-{}", kLeasePrefix, HostTag(), process_, StartOf(process_),
                      InodeOf(folder), leases_made++);
  const std::string path = JoinPath(folder_, name_);
  if (IsUrl(path)) {
    SystemFiles().WriteAtomically(path, "");
  } else if (!Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666))) {
    throw InputError("{}: cannot create files here: {}", folder_, SystemMessage(errno));
  }
  heartbeat_ =
      std::make_unique<std::jthread>(KeepTouching, path, Seconds(timing.heartbeat_seconds));
}

FolderLease::~FolderLease() {
  if (getpid() == process_) {
    heartbeat_.reset();
    SystemFiles().Remove(JoinPath(folder_, name_));
  } else {
    // A forked child has neither the lease nor the thread.
    std::ignore = heartbeat_.release();
  }
}

std::unique_ptr<FolderLease> FolderLease::TryTake(const std::string& folder, const Timing& timing) {
  // Two that come at once may both give way. They then try again, at different moments.
  constexpr int kAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    std::unique_ptr<FolderLease> lease(new FolderLease(folder, timing));
    bool is_held = false;
    for (const std::string& name : LeasesIn(folder)) {
      if (name == lease->name_) continue;
      const std::string path = JoinPath(folder, name);
      const std::optional<bool> lives = HolderLivesHere(folder, name);
      is_held = lives ? *lives : HasHeartbeat(path, timing);
      if (is_held) break;
      SystemFiles().Remove(path);
    }
    if (!is_held) return lease;
    if (attempt == kAttempts) return nullptr;
    const std::chrono::microseconds pause(HashText(lease->name_) % 20'000);
    lease.reset();
    std::this_thread::sleep_for(pause);
  }
}

bool FolderLease::IsLeaseFile(std::string_view name) { return name.starts_with(kLeasePrefix); }

void FolderLease::Verify() const {
  if (LastTouched(JoinPath(folder_, name_))) return;
  throw Error(
      "{}: this process no longer holds the folder, and so saves nothing more there. The folder "
      "was removed, or another process took it over while this one was silent",
      folder_);
}

}  // namespace rowmill::io
