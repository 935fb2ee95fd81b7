#include "data/record.h"

#include <algorithm>

#include "data/file_layout.h"
#include "kernels/scan.h"

namespace rowmill {

BadRecord::BadRecord(const Record& record, std::string_view cause)
    : InputError("{}:{}: {}", record.file->name, record.line, cause) {}

void StoredRecords::Add(const Record& record) {
  constexpr size_t kBlockBytes = 256 << 10;
  if (record.text.size() > free_bytes_) {
    free_bytes_ = std::max(record.text.size(), kBlockBytes);
    const auto block = std::make_shared<std::vector<char>>(free_bytes_ + kernels::kScanPadding);
    free_ = block->data();
    list_.storage.push_back(block);
  }
  if (list_.records.empty() || list_.records.back().file != record.file) {
    list_.storage.push_back(record.file->shared_from_this());
  }
  list_.records.push_back({{free_, record.text.size()}, record.file, record.line});
  free_ = std::ranges::copy(record.text, free_).out;
  free_bytes_ -= record.text.size();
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

}  // namespace rowmill
