#include "base/os/descriptor.h"

#include <unistd.h>

#include <cerrno>

#include "base/error.h"

namespace rowmill {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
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
