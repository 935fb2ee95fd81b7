#include "data/source/record.h"

#include <algorithm>

#include "data/source/file_layout.h"

namespace rowmill::data {

BadRecord::BadRecord(const Record& record, std::string_view cause)
    : InputError("{}:{}: {}", record.file->name, record.line, cause) {}

StoredRecords::StoredRecords(RecordList list) : list_(std::move(list)) {
  list_.storage.push_back(arena_);
}

void StoredRecords::Add(const Record& record) {
  if (list_.records.empty() || list_.records.back().file != record.file)
    list_.storage.push_back(record.file->shared_from_this());
  list_.records.push_back(record);
  list_.records.back().text = arena_->Copy(record.text);
}

void StoredRecords::Clear() {
  list_.records.clear();
  list_.storage = {arena_};
  arena_->Clear();
  next_ = 0;
}

size_t StoredRecords::Read(size_t count, RecordList& out) {
  count = std::min(count, size() - next_);
  std::copy_n(list_.records.data() + next_, count, std::back_inserter(out.records));
  out.storage.insert(out.storage.end(), list_.storage.begin(), list_.storage.end());
  next_ += count;
  return count;
}

double StoredRecords::progress() const {
  return size() == 0 ? 1 : static_cast<double>(next_) / static_cast<double>(size());
}

}  // namespace rowmill::data
