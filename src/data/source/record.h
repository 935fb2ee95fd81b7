// One record of input, its errors, and the interface of a stream of records.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/memory.h"
#include "data/cells/text_arena.h"

namespace rowmill::data {

struct FileLayout;

// One example's bytes: a line without its end, a TFRecord, or a packed row. kernels::kScanPadding
// bytes past them are readable.
struct Record {
  std::string_view text;
  const FileLayout* file = nullptr;
  uint64_t line = 0;
  uint64_t number = 0;  // Among all the input's records, from 0.
};

struct RecordList {
  std::vector<Record> records;
  // Keeps the records' text and layouts alive.
  std::vector<std::shared_ptr<const void>> storage;
};

// A fault in one record, which --skip-bad-lines may pass over.
class BadRecord : public InputError {
 public:
  BadRecord(const Record& record, std::string_view cause);
};

// A fault in one value, whose reader adds the file and the line.
class BadValue : public InputError {
 public:
  using InputError::InputError;
};

// A value that contradicts an earlier line. Either line may be the wrong one, so neither is
// skipped.
class Contradiction : public BadValue {
 public:
  using BadValue::BadValue;
};

// How far a stream has been read, and a hash of all that it held so far.
struct InputMark {
  uint64_t records = 0;
  uint64_t hash = 0;

  bool operator==(const InputMark&) const = default;
};

// Records in input order.
class RecordStream {
 public:
  virtual ~RecordStream() = default;
  // Appends `count` records to `out`, or fewer at the end. Returns how many.
  virtual size_t Read(size_t count, RecordList& out) = 0;
  // The share read so far. Negative if the size is unknown.
  virtual double progress() const = 0;
  virtual InputMark mark() const { return {}; }
  // Says that the records from here on go into a new shuffle window.
  virtual void BeginWindow() {}
  // Ends a Read that is waiting in another thread.
  virtual void Abandon() {}
};

// Copies of records, which can be read again and again.
class StoredRecords final : public RecordStream {
 public:
  explicit StoredRecords(RecordList list = {});

  void Add(const Record& record);
  // Keeps the memory, and writes over it, so nothing that was read may still be in use.
  void Clear();
  size_t size() const { return list_.records.size(); }
  // They may be put in another order.
  std::span<Record> records() { return list_.records; }
  const RecordList& list() const { return list_; }
  void Rewind() { next_ = 0; }

  size_t Read(size_t count, RecordList& out) override;
  double progress() const override;

 private:
  RecordList list_;
  std::shared_ptr<TextArena> arena_ = std::make_shared<TextArena>();
  size_t next_ = 0;
};

// Some records that follow each other in one file.
struct RecordChunk {
  Buffer<char> bytes;
  uint64_t offset = 0;  // Of those bytes in the file's text.
  std::vector<Record> records;
  std::shared_ptr<const FileLayout> file;
  // Whole lines that have yet to be cut into the records, and the number of the first.
  std::string_view uncut;
  uint64_t uncut_line = 0;
};

// One file's records, in order.
class FileReader {
 public:
  virtual ~FileReader() = default;

  // Replaces the contents of `chunk` with at least one record. False at the end, and while a pipe
  // is paused.
  virtual bool Next(RecordChunk& chunk) = 0;
  // The same, but it may leave lines for CutRecords, which any thread can call, and which may then
  // find no record.
  virtual bool NextUncut(RecordChunk& chunk) { return Next(chunk); }
  // The share of the file that has been read.
  virtual double progress() const = 0;
};

}  // namespace rowmill::data
