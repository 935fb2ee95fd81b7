// For files that another process may be writing, or may not have made yet: logs, and /proc.
#pragma once

#include <cstdint>
#include <string>

#include "base/os/descriptor.h"

namespace rowmill {

// Up to the end, or `limit` bytes.
std::string ReadFrom(const Descriptor& file, uint64_t offset, size_t limit = SIZE_MAX);
// Empty if the file cannot be read. It is opened anew, which makes NFS look for changes.
std::string ReadFrom(const std::string& path, uint64_t offset = 0, size_t limit = SIZE_MAX);
uint64_t SizeOf(const std::string& path);
// Where the last `count` lines start, looking back by at most `limit` bytes.
uint64_t StartOfLastLines(const std::string& path, size_t count, size_t limit);

Descriptor OpenForAppending(const std::string& path);

}  // namespace rowmill
