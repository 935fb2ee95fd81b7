#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/error.h"
#include "data/format.h"
#include "data/input_files.h"
#include "data/pipe_pauses.h"

namespace rowmill {

// Damage found while decoding. The reader adds the file and line.
class DamagedStream : public InputError {
 public:
  using InputError::InputError;
};

// A file's contents, decompressed, and as UTF-8 if they were UTF-16.
class ByteStream {
 public:
  virtual ~ByteStream() = default;
  // Fills the start of `out`, which is not empty. Returns 0 only at the end.
  virtual size_t Read(std::span<char> out) = 0;
  // How much of the file, as stored, has been read.
  virtual uint64_t stored_bytes() const = 0;
  // Set if the text is our own rendering of a frame, about which nothing need be guessed.
  virtual std::optional<Format> format() const { return std::nullopt; }
};

// Tells both from the content. A wait on a silent pipe ends with Interrupted once the
// process is interrupted or `abandoned` is set. With `pauses`, Read may throw a Pause instead.
std::unique_ptr<ByteStream> OpenByteStream(const InputFile& file,
                                           const std::atomic<bool>& abandoned,
                                           PipePauses* pauses = nullptr);

}  // namespace rowmill
