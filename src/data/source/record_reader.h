// Reads files from start to end.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/recycler.h"
#include "data/source/data_options.h"
#include "data/source/file_layout.h"
#include "data/source/input_files.h"
#include "data/source/record.h"
#include "data/text/text_reader.h"

namespace rowmill::data {

// The records are not those that a checkpoint has learnt from.
class InputChanged : public InputError {
 public:
  using InputError::InputError;
};

// Throws an InputError for a table that follows files of a keyed format, whose columns it could not
// be matched to.
[[noreturn]] void RefuseTableAfterKeyed(const FileLayout& table);
[[noreturn]] void RefuseEmptyInput(const std::vector<InputFile>& files);

// The records of a list of files, as one stream. Memory follows the records that the caller holds.
class RecordReader final : public RecordStream {
 public:
  RecordReader(std::vector<InputFile> files, Reading reading);

  // The next `count` records, which Read will still return. Throws if there is none.
  RecordList Peek(size_t count);
  // Those of the first table, once one of its records has been seen, unless others are expected.
  const std::optional<ColumnNames>& columns() const { return reading_.expected; }
  // Matches the files that are still to come to `expected`.
  void SetColumns(ColumnNames expected) { reading_.expected = std::move(expected); }

  // Throws InputChanged, on getting there, unless the stream passes through `mark`.
  void Expect(InputMark mark) { expected_mark_ = mark; }
  // Lets `pauses`, which must outlive this, end the stream for a while. Only a stop ends it before
  // `fewest_records`. To be called before anything is read.
  void PauseBy(PipePauses& pauses, uint64_t fewest_records);
  bool is_paused() const { return pauses_ != nullptr && pauses_->is_paused(); }
  // Discards records until `records` of them have been read in all.
  void SkipTo(uint64_t records);

  size_t Read(size_t count, RecordList& out) override;
  double progress() const override { return progress_; }
  InputMark mark() const override { return mark_; }
  void BeginWindow() override;
  void Abandon() override { abandoned_ = true; }

 private:
  struct Chunk : RecordChunk {
    double progress = 0;  // At its end.
  };

  // Queues at least one more record. False at the end of the last file, and during a pause.
  bool QueueChunk();
  // Sets file_, unless the file is empty or its pipe has paused too early to tell its layout.
  void OpenFile();
  void EndFile();
  void ThrowIfStopped() const;
  [[noreturn]] void ThrowChanged() const;

  std::vector<InputFile> files_;
  Reading reading_;
  bool starts_keyed_ = false;
  std::atomic<bool> abandoned_{false};
  PipePauses* pauses_ = nullptr;
  uint64_t fewest_records_ = 0;
  uint64_t records_queued_ = 0;

  // The file being read.
  size_t file_index_ = 0;
  std::unique_ptr<TextReader> unsniffed_;
  std::unique_ptr<FileReader> file_;

  Recycler<Chunk> chunks_;
  std::deque<std::shared_ptr<Chunk>> queue_;
  size_t next_in_chunk_ = 0;

  uint64_t total_bytes_ = 0;
  uint64_t finished_bytes_ = 0;
  double progress_ = 0;
  InputMark mark_;
  InputMark expected_mark_;
};

}  // namespace rowmill::data
