#include "net/secret_file.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include "base/error.h"
#include "base/text.h"
#include "io/file_system.h"

namespace rowmill::net {
namespace {

// Kubernetes mounts a Secret read-only, in memory, and for one pod. Its files' mode is 644.
bool IsOnSecretVolume(const std::string& path) {
  struct statfs volume {};
  return statfs(path.c_str(), &volume) == 0 && volume.f_type == TMPFS_MAGIC &&
         (volume.f_flags & ST_RDONLY) != 0;
}

}  // namespace

std::string ReadSecretFile(const std::string& path, std::string_view what) {
  constexpr uint64_t kMaxBytes = 1 << 20;
  struct stat status {};
  if (io::IsUrl(path)) throw InputError("{}: a secret must be a file on this machine", path);
  const auto file = io::SystemFiles().Open(path);
  if (file == nullptr || stat(path.c_str(), &status) != 0)
    throw InputError("{}: there is no such {} file", path, what);
  if ((status.st_mode & S_IROTH) != 0 && !IsOnSecretVolume(path))
    throw InputError("{}: anyone can read this {}. Restrict it with chmod 600", path, what);
  if (file->size() > kMaxBytes)
    throw InputError("{}: it is over {}, so it is not a {}", path, FormatBytes(kMaxBytes), what);
  return io::ReadAll(*file);
}

}  // namespace rowmill::net
