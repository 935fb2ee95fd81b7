#include "table/spill/disk_tier.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/os/descriptor.h"
#include "io/file_system.h"

namespace rowmill::table {
namespace {

constexpr uint64_t kPageBytes = 64 << 10;

}  // namespace

// The tier's mutex guards the pages.
struct DiskTier::File {
  uint32_t TakePage() {
    if (free_pages.empty()) return pages++;
    const uint32_t page = free_pages.back();
    free_pages.pop_back();
    return page;
  }

  Descriptor descriptor;
  uint32_t pages = 0;
  // The last to be freed is used first, since it is the likeliest to be in the page cache.
  std::vector<uint32_t> free_pages;
  bool is_frozen = false;
};

DiskTier::DiskTier(std::string folder, uint64_t index_budget)
    : folder_(std::move(folder)), index_budget_(index_budget) {
  io::SystemFiles().MakeFolders(folder_);
  CurrentFile();
}

std::shared_ptr<DiskTier::File> DiskTier::CurrentFile() {
  const std::lock_guard lock(mutex_);
  if (file_ != nullptr && !file_->is_frozen) return file_;
  Descriptor descriptor = Descriptor::OfUnnamedFile(folder_);
  if (!descriptor)
    throw InputError("{}: cannot spill rows here: {}", folder_, SystemMessage(errno));
  // A row's neighbours in the file are no likelier to be wanted than any others.
  posix_fadvise(descriptor.get(), 0, 0, POSIX_FADV_RANDOM);
  return file_ = std::make_shared<File>(File{.descriptor = std::move(descriptor)});
}

void DiskTier::AfterFork() { file_->is_frozen = true; }

void DiskTier::set_index_budget(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  index_budget_ = bytes;
}

uint64_t DiskTier::index_bytes() {
  const std::lock_guard lock(mutex_);
  return index_bytes_;
}

bool DiskTier::TakeIndexMemory(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (index_bytes_ + bytes > index_budget_) return false;
  index_bytes_ += bytes;
  return true;
}

void DiskTier::ReturnIndexMemory(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  index_bytes_ -= bytes;
}

uint64_t DiskTier::file_bytes() {
  const std::lock_guard lock(mutex_);
  return file_->pages * kPageBytes;
}

PagedBytes::~PagedBytes() {
  const std::lock_guard lock(tier_.mutex_);
  file_->free_pages.insert(file_->free_pages.end(), pages_.rbegin(), pages_.rend());
}

bool PagedBytes::is_frozen() const { return file_->is_frozen; }

template <class Visit>
void PagedBytes::ForEachPart(uint64_t offset, size_t bytes, const Visit& visit) const {
  for (size_t done = 0; done < bytes;) {
    const uint64_t at = offset + done;
    const size_t count = std::min(bytes - done, kPageBytes - at % kPageBytes);
    visit(pages_[at / kPageBytes] * kPageBytes + at % kPageBytes, done, count);
    done += count;
  }
}

void PagedBytes::Append(std::string_view bytes) {
  while (pages_.size() * kPageBytes < size_ + bytes.size()) {
    const std::lock_guard lock(tier_.mutex_);
    pages_.push_back(file_->TakePage());
  }
  Overwrite(size_, bytes);
  size_ += bytes.size();
}

void PagedBytes::Overwrite(uint64_t offset, std::string_view bytes) {
  ROWMILL_CHECK(!is_frozen());
  ForEachPart(offset, bytes.size(), [&](uint64_t place, size_t done, size_t count) {
    if (!file_->descriptor.WriteAt(place, bytes.substr(done, count)))
      throw Error("{}: cannot spill rows: {}", tier_.folder_, SystemMessage(errno));
  });
}

void PagedBytes::Read(uint64_t offset, std::span<char> out) const {
  ForEachPart(offset, out.size(), [&](uint64_t place, size_t done, size_t count) {
    if (!file_->descriptor.ReadAt(place, out.subspan(done, count)))
      throw Error("{}: cannot read spilled rows: {}", tier_.folder_, SystemMessage(errno));
  });
}

}  // namespace rowmill::table
