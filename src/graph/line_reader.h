#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "base/memory.h"
#include "data/byte_stream.h"
#include "data/delimited.h"

namespace rowmill {

// A text file as UTF-8, however it was compressed or encoded, one record at a time.
class LineReader {
 public:
  explicit LineReader(const InputFile& file);

  const std::string& name() const { return name_; }
  // The first thousand lines or so, and whether that is all. Holds until Next is called.
  std::string_view head() const { return text_; }
  bool head_is_all() const { return is_end_; }
  char line_end() const { return line_end_; }

  // Says how records are cut. Call it before Next.
  void Start(Dialect dialect);
  // Passes over blank lines. The record is padded as a Record is, and holds until the next call.
  bool Next(std::string_view& record);
  // Of the last record.
  uint64_t line() const { return line_; }

  // Instead of Start: every line as it is, quotes and marks included.
  void ForEachPlainLine(FunctionRef<bool(std::string_view line)> goes_on);
  // Instead of Start: all of the file, which has at most `limit` bytes.
  std::string ReadAll(size_t limit);

 private:
  // Keeps `rest`, and reads until there are `room` bytes or no more.
  void Fill(std::string_view rest, size_t room, uint64_t line);

  [[noreturn]] void ThrowTooLong(uint64_t line) const;

  std::string name_;
  std::atomic<bool> abandoned_{false};
  std::unique_ptr<ByteStream> stream_;
  Buffer<char> buffer_;
  std::string_view text_;
  bool is_end_ = false;
  bool is_ascii_ = true;
  char line_end_ = '\n';
  Dialect dialect_;
  std::optional<RecordSplitter> splitter_;
  std::string converted_;
  uint64_t line_ = 0;
};

}  // namespace rowmill
