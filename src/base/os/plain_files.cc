#include "base/os/plain_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/error.h"

namespace rowmill {
namespace {

Descriptor OpenForReading(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

}  // namespace

std::string ReadFrom(const Descriptor& file, uint64_t offset, size_t limit) {
  std::string text;
  std::array<char, 1 << 14> buffer;
  while (text.size() < limit) {
    const ssize_t size =
        pread(file.get(), buffer.data(), std::min(buffer.size(), limit - text.size()),
              static_cast<off_t>(offset + text.size()));
    if (size <= 0) break;
    text.append(buffer.data(), static_cast<size_t>(size));
  }
  return text;
}

std::string ReadFrom(const std::string& path, uint64_t offset, size_t limit) {
  return ReadFrom(OpenForReading(path), offset, limit);
}

uint64_t SizeOf(const std::string& path) {
  return static_cast<uint64_t>(std::max<off_t>(0, lseek(OpenForReading(path).get(), 0, SEEK_END)));
}

uint64_t StartOfLastLines(const std::string& path, size_t count, size_t limit) {
  const uint64_t size = SizeOf(path);
  if (count == 0) return size;
  const uint64_t first = size - std::min<uint64_t>(size, limit);
  const std::string text = ReadFrom(path, first, limit);
  // The last byte ends the last line, if it is a line end at all.
  for (size_t at = std::max<size_t>(text.size(), 1) - 1; at > 0; --at) {
    if (text[at - 1] == '\n' && --count == 0) return first + at;
  }
  return first;
}

Descriptor OpenForAppending(const std::string& path) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) throw Error("{}: cannot write: {}", path, SystemMessage(errno));
  return file;
}

}  // namespace rowmill
