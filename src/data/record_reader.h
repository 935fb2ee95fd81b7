#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/memory.h"
#include "data/byte_stream.h"
#include "data/data_options.h"
#include "data/file_layout.h"
#include "data/input_files.h"
#include "data/record.h"

namespace rowmill {

// The records are not those that a checkpoint has learnt from.
class InputChanged : public InputError {
 public:
  using InputError::InputError;
};

// The records of a list of files, as one stream. Memory follows the records that the caller holds.
class RecordReader final : public RecordStream {
 public:
  // Each file is matched to `expected`, or else to the first file. See SniffLayout for
  // `label_name`.
  RecordReader(std::vector<InputFile> files, ReadOptions options,
               std::optional<ColumnNames> expected, std::string label_name = "");

  // The next `count` records, which Read will still return. Throws if there is none.
  RecordList Peek(size_t count);
  // Known once a record of a delimited file has been seen.
  const ColumnNames& columns() const { return expected_.value(); }
  // Matches the files that are still to come to `expected`.
  void SetColumns(ColumnNames expected) { expected_ = std::move(expected); }
  // Throws InputChanged, on getting there, unless the stream passes through `mark`.
  void Expect(InputMark mark) { expected_mark_ = mark; }
  // Lets `pauses`, which must outlive this, end the stream for a while. Only a stop ends it before
  // `fewest_records`. To be called before anything is read.
  void PauseBy(PipePauses& pauses, uint64_t fewest_records);
  bool is_paused() const { return pauses_ != nullptr && pauses_->is_paused(); }
  // Reads on until so many records have been read.
  void SkipTo(uint64_t records);

  size_t Read(size_t count, RecordList& out) override;
  double progress() const override { return progress_; }
  InputMark mark() const override { return mark_; }
  void BeginWindow() override;
  void Abandon() override { abandoned_ = true; }

 private:
  // Whole records from one file.
  struct Chunk {
    char* usual_room = nullptr;  // In a slab, if it has ever needed that much.
    Buffer<char> other_room;
    std::vector<Record> records;
    std::shared_ptr<const FileLayout> file;
    double progress = 0;  // At its end.
  };

  // Queues at least one more record. False at the end of the last file, and during a pause.
  bool QueueChunk();
  std::shared_ptr<Chunk> SpareChunk();
  // Fills `chunk` with what was left over, and more. True at the end of the file.
  bool ReadText(Chunk& chunk, std::string_view& text);
  // False if it needs more text.
  bool Sniff(std::string_view& text, bool is_end);
  void SplitText(std::string_view text, bool is_end, Chunk& chunk);
  void ThrowIfStopped() const;
  [[noreturn]] void ThrowChanged() const;

  std::vector<InputFile> files_;
  ReadOptions options_;
  std::optional<ColumnNames> expected_;
  std::string label_name_;
  bool starts_keyed_ = false;
  std::atomic<bool> abandoned_{false};
  PipePauses* pauses_ = nullptr;
  uint64_t fewest_records_ = 0;
  uint64_t records_queued_ = 0;

  // The file being read.
  size_t file_index_ = 0;
  std::unique_ptr<ByteStream> stream_;
  std::shared_ptr<const FileLayout> layout_;
  std::string left_over_;
  uint64_t line_ = 1;
  size_t records_to_drop_ = 0;

  struct SpareChunks;
  std::shared_ptr<SpareChunks> spare_;
  std::deque<std::shared_ptr<Chunk>> queue_;
  size_t next_in_chunk_ = 0;

  uint64_t total_bytes_ = 0;
  uint64_t finished_bytes_ = 0;
  double progress_ = 0;
  InputMark mark_;
  InputMark expected_mark_;
};

}  // namespace rowmill
