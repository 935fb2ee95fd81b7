// Room on disk for as long as a run lasts. The file has no name, so nothing is left after a kill.

#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/os/descriptor.h"

namespace rowmill::data {

class ScratchFull : public InputError {
 public:
  using InputError::InputError;
};

// Thread-safe.
class ScratchFile {
 public:
  // In `folder`, or else in the temporary one. Nothing is made until something is appended.
  // So many `sharers` divide what CanSpare allows.
  explicit ScratchFile(const std::string& folder, size_t sharers = 1);

  // Returns the offset. Throws a ScratchFull, which names the flags that help.
  uint64_t Append(std::string_view bytes);
  void Read(uint64_t offset, std::span<char> out) const;

  // Whether so many more bytes would leave half of the room that there was at first. In a folder
  // that is held in memory, they must also fit in an eighth of that.
  bool CanSpare(uint64_t bytes);

 private:
  void Create();
  uint64_t FreeBytes() const;
  [[noreturn]] void ThrowFull(int error_number) const;

  std::string folder_;
  size_t sharers_;
  std::mutex mutex_;
  Descriptor file_;
  uint64_t free_at_first_ = 0;
  uint64_t most_spared_ = UINT64_MAX;
  std::atomic<uint64_t> size_ = 0;
};

}  // namespace rowmill::data
