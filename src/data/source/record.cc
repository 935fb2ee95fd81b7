#include "data/source/record.h"

#include <algorithm>

#include "data/source/file_layout.h"
#include "kernels/scan.h"

namespace rowmill {

BadRecord::BadRecord(const Record& record, std::string_view cause)
    : InputError("{}:{}: {}", record.file->name, record.line, cause) {}

void StoredRecords::Add(const Record& record) {
  if (record.text.size() >= free_bytes_) StartBlock(record.text.size());
  if (list_.records.empty() || list_.records.back().file != record.file)
    list_.storage.push_back(record.file->shared_from_this());
  list_.records.push_back({{free_, record.text.size()}, record.file, record.line, record.number});
  free_ = std::ranges::copy(record.text, free_).out;
  free_bytes_ -= record.text.size();
}

// Blocks grow until they fill huge pages, since shuffled records are read from all over them.
void StoredRecords::StartBlock(size_t bytes) {
  const size_t usual =
      std::min(size_t{64} << 10 << std::min<size_t>(blocks_used_, 8), 2 * kHugePage);
  if (blocks_used_ == blocks_.size()) blocks_.push_back(std::make_shared<Buffer<char>>());
  Buffer<char>& block = *blocks_[blocks_used_];
  block.clear();
  block.resize(std::max(usual, bytes + kernels::kScanPadding));
  list_.storage.push_back(blocks_[blocks_used_++]);
  free_ = block.data();
  free_bytes_ = block.size() - kernels::kScanPadding;
}

void StoredRecords::Clear() {
  list_.records.clear();
  list_.storage.clear();
  blocks_used_ = free_bytes_ = next_ = 0;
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
