// Lets one process at a time write to a folder.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "io/file_system.h"

namespace rowmill::io {

// Keeps other writers out of a folder, on any host. It uses no file lock, because on NFS and Lustre
// one may hold only within a host.
//
// A writer makes an empty file whose name says who it is, and then looks for such files of others.
// Of two that do so at once, at least one sees the other. A holder on this host is looked up in
// /proc. One elsewhere shows that it lives by touching its file, and loses the folder if it falls
// silent; Verify then stops it from doing harm.
class FolderLease final : public FileSystem::Lock {
 public:
  struct Timing {
    double heartbeat_seconds = 1;
    // How long a holder on another host is watched before it is taken for dead.
    double expiry_seconds = 10;
  };

  // Null if a live process holds the folder. Throws an InputError if it cannot be written.
  static std::unique_ptr<FolderLease> TryTake(const std::string& folder, const Timing& timing);
  static bool IsLeaseFile(std::string_view name);

  ~FolderLease() override;

  void Verify() const override;

 private:
  FolderLease(const std::string& folder, const Timing& timing);

  std::string folder_;
  std::string name_;
  pid_t process_;
  std::unique_ptr<std::jthread> heartbeat_;
};

}  // namespace rowmill::io
