#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace rowmill {

struct FileLayout;

// One example as it stands in a file, without its line end. kernels::kScanPadding bytes past the
// text are readable.
struct Record {
  std::string_view text;
  const FileLayout* file = nullptr;
  uint64_t line = 0;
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
  void Add(const Record& record);
  size_t size() const { return list_.records.size(); }
  void Rewind() { next_ = 0; }

  size_t Read(size_t count, RecordList& out) override;
  double progress() const override;

 private:
  RecordList list_;
  char* free_ = nullptr;
  size_t free_bytes_ = 0;
  size_t next_ = 0;
};

}  // namespace rowmill
