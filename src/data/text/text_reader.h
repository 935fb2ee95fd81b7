// The one reader of text files, for clicks, graphs, vectors, ids and job files alike.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "data/source/file_layout.h"
#include "data/source/input_files.h"
#include "data/source/record.h"
#include "data/text/byte_stream.h"

namespace rowmill::data {

// A fault that keeps the rest of a file from being cut into records.
class BadFile : public InputError {
 public:
  BadFile(const std::string& name, uint64_t line_number, std::string reason)
      : InputError("{}:{}: {}", name, line_number, reason),
        line(line_number),
        cause(std::move(reason)) {}

  uint64_t line;
  std::string cause;
};

// The lines of a file that start from `begin` up to `end`. The last may reach beyond that.
struct TextRange {
  uint64_t begin = 0;
  uint64_t end = UINT64_MAX;
};

// Shows the start of a file, so that its layout can be told, and then cuts it into records.
class TextReader final : public FileReader {
 public:
  TextReader(const InputFile& file, const std::string& encoding, PipeWaiting waiting = {});
  // For a part of a file that is_as_stored. Its first line counts as line 0.
  TextReader(const InputFile& file, std::shared_ptr<const FileLayout> layout, TextRange range);

  const std::string& name() const { return name_; }
  bool is_as_stored() const { return stream_->is_as_stored(); }

  // Reads on until there are `lines` lines, or the file ends, or its pipe pauses. Returns the text
  // from the start, without a byte-order mark. It holds until the next call.
  FileStart Head(size_t lines = 128);

  // Shows `sniff` ever more of the start, until it finds a layout. Null if the file holds no
  // record, or if its pipe pauses before one.
  std::shared_ptr<FileLayout> Sniff(
      FunctionRef<std::shared_ptr<FileLayout>(const FileStart&)> sniff);

  // Call one of these three after Head or Sniff.
  void Start(std::shared_ptr<const FileLayout> layout);
  void Start(Dialect::Framing framing);
  // All of the file, which may have at most `limit` bytes.
  std::string ReadAll(size_t limit);

  // Records are not checked to be text. Throws a BadFile.
  bool Next(RecordChunk& chunk) override { return Read(chunk, /*must_cut=*/true); }
  bool NextUncut(RecordChunk& chunk) override { return Read(chunk, /*must_cut=*/false); }
  // The same a record at a time, which holds until the next call.
  bool Next(Record& record);
  // For lines that have no layout. Each is checked to be text.
  void ForEachLine(Dialect::Framing framing, FunctionRef<bool(const Record& line)> goes_on);

  double progress() const override;
  // Of the first line that has not been handed out or passed over.
  uint64_t offset() const { return offset_; }
  uint64_t line() const { return line_; }

 private:
  // Appends to `bytes`, after its first `size`, until there are `room`. Returns the new size.
  size_t Fill(Buffer<char>& bytes, size_t size, size_t room);
  void SkipToLineStart();
  bool Read(RecordChunk& chunk, bool must_cut);
  void Cut(std::string_view text, RecordChunk& chunk);
  // Takes the text's lines as they are, if none can be part of another's record.
  bool LeaveUncut(std::string_view text, RecordChunk& chunk);
  // The chunk has the first `used` bytes of the text. The rest is kept for the next.
  void Advance(std::string_view text, size_t used, RecordChunk& chunk);
  bool is_paused() const { return pauses_ != nullptr && pauses_->is_paused(); }

  std::string name_;
  uint64_t stored_size_;
  PipePauses* pauses_ = nullptr;
  std::unique_ptr<ByteStream> stream_;
  std::shared_ptr<const FileLayout> layout_;
  // Text that has been read but not cut, from offset_ on.
  Buffer<char> pending_;
  size_t pending_size_ = 0;
  uint64_t offset_ = 0;
  uint64_t end_ = UINT64_MAX;
  uint64_t line_ = 1;
  bool is_end_ = false;
  RecordChunk own_chunk_;
  size_t next_in_chunk_ = 0;
};

// Makes records of the lines that NextUncut has left.
void CutRecords(RecordChunk& chunk);

// Empties the cells of a long record that nothing will read, so that they take no memory. The
// record's text must lie in `bytes`.
void DropUnreadCells(Record& record, Buffer<char>& bytes);

}  // namespace rowmill::data
