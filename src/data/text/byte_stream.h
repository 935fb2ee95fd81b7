// Reads the bytes of a file or a pipe.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/error.h"
#include "data/source/input_files.h"
#include "data/text/pipe_pauses.h"

namespace rowmill::data {

// Damage found while decoding. The reader adds the file and line.
class DamagedStream : public InputError {
 public:
  using InputError::InputError;
};

inline constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
inline constexpr std::string_view kNotUtf8 =
    "the text is not UTF-8. Say what it is with --encoding, such as windows-1252 or gbk";

// A file's contents, decompressed and turned into UTF-8.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  // Fills the start of `out`, which is not empty. Returns 0 only at the end.
  virtual size_t Read(std::span<char> out) = 0;
  // How much of the file, as stored, has been read.
  virtual uint64_t stored_bytes() const = 0;
  // Whether the bytes are those that are stored, so that reading can start anywhere.
  virtual bool is_as_stored() const { return false; }
};

// What ends a wait on a silent pipe. Read throws Interrupted once the process is interrupted or
// `abandoned` is set. With `pauses`, it may throw a Pause instead.
struct PipeWaiting {
  const std::atomic<bool>* abandoned = nullptr;
  PipePauses* pauses = nullptr;
};

// The content shows the compression. The encoding is that of a byte-order mark, or else `encoding`
// as iconv names it. Without either the bytes are passed on as they are.
std::unique_ptr<ByteStream> OpenByteStream(const InputFile& file, const std::string& encoding,
                                           PipeWaiting waiting = {});

// The file as it is stored, from `offset` on.
std::unique_ptr<ByteStream> OpenStoredBytes(const InputFile& file, uint64_t offset,
                                            PipeWaiting waiting = {});

}  // namespace rowmill::data
