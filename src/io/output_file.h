// Writes a file that is whole or absent.
#pragma once

#include <string>
#include <string_view>

#include "base/os/descriptor.h"
#include "io/file_system.h"

namespace rowmill::io {

// A buffered result for the user: predictions, an export. A regular file or an object appears under
// its name only at Finish, so a failed command leaves what was there before. A file keeps the
// permissions that it had. "-" is standard output; pipes and devices are written in place.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void Write(std::string_view bytes) {
    buffer_ += bytes;
    if (buffer_.size() >= kBufferBytes) Flush();
  }
  void Flush();
  void Finish();

 private:
  static constexpr size_t kBufferBytes = 1 << 18;

  std::string path_;
  std::string partial_;  // Empty when writing in place, and once finished.
  Descriptor file_;
  std::unique_ptr<WritableFile> object_;  // In place of the file, for a URL.
  std::string buffer_;
};

}  // namespace rowmill::io
