#include "base/os/descriptor.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.h"

namespace rowmill {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Descriptor Descriptor::OfUnnamedFile(const std::string& folder) {
  std::string path = folder + "/rowmill-scratch-XXXXXX";
  Descriptor file(mkostemp(path.data(), O_CLOEXEC | O_NOATIME));
  if (file) unlink(path.c_str());
  return file;
}

bool Descriptor::WriteAt(uint64_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t written = pwrite(number_, bytes.data() + done, bytes.size() - done,
                                   static_cast<off_t>(offset + done));
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) done += static_cast<size_t>(written);
  }
  return true;
}

bool Descriptor::ReadAt(uint64_t offset, std::span<char> out) const {
  for (size_t done = 0; done < out.size();) {
    const ssize_t got =
        pread(number_, &out[done], out.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) errno = EIO;
    if (got <= 0 && errno != EINTR) return false;
    if (got > 0) done += static_cast<size_t>(got);
  }
  return true;
}

void Descriptor::Write(std::string_view bytes, const std::string& name) const {
  while (!bytes.empty()) {
    const ssize_t written = write(number_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw Error("{}: cannot write: {}", name, SystemMessage(errno));
    bytes.remove_prefix(static_cast<size_t>(written));
  }
}

}  // namespace rowmill
