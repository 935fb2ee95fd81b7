#include "base/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>

#include "base/error.h"
#include "base/math.h"
#include "base/thread_pool.h"

namespace rowmill {
namespace {

[[noreturn]] void ThrowOutOfMemory(size_t bytes) {
  throw Error("out of memory: cannot map {} bytes: {}", bytes, SystemMessage(errno));
}

std::atomic<bool> avoids_huge_pages = false;

// Only a hint: `doctor` says if it is ignored.
void AdviseOnPages(void* memory, size_t bytes) {
  madvise(memory, bytes, avoids_huge_pages ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
}

// Maps more than is needed, then trims both ends.
void* MapAligned(size_t bytes, size_t alignment) {
  void* mapped = mmap(nullptr, bytes + alignment, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) ThrowOutOfMemory(bytes);
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = RoundUp(address, alignment) - address;
  char* aligned = static_cast<char*>(mapped) + lead;
  if (lead != 0) munmap(mapped, lead);
  munmap(aligned + bytes, alignment - lead);
  return aligned;
}

}  // namespace

void* AllocateAligned(size_t bytes) {
  const size_t alignment = bytes >= kHugePage / 2 && !avoids_huge_pages ? kHugePage : kCacheLine;
  bytes = RoundUp(bytes, alignment);
  void* memory = std::aligned_alloc(alignment, bytes);
  if (memory == nullptr) throw std::bad_alloc();
  if (alignment == kHugePage) AdviseOnPages(memory, bytes);
  return memory;
}

void FreeAligned(void* memory) { std::free(memory); }

void Populate(const std::vector<std::span<char>>& areas, ThreadPool& pool) {
  constexpr int kPopulateWrite = 23;  // Older headers lack MADV_POPULATE_WRITE.
  std::vector<std::span<char>> pages;
  for (const std::span<char> area : areas) {
    for (size_t at = 0; at < area.size(); at += kHugePage)
      pages.push_back(area.subspan(at, std::min(kHugePage, area.size() - at)));
  }
  pool.ForEach("touch page", pages.size(),
               [&](size_t i) { madvise(pages[i].data(), pages[i].size(), kPopulateWrite); });
}

void ReleaseFreeMemory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void AvoidHugePages() { avoids_huge_pages = true; }

Region::~Region() {
  if (data_ != nullptr) munmap(data_, capacity_);
}

void Region::Grow(size_t bytes) {
  bytes = std::max(bytes, capacity_ * 2);
  const bool huge = bytes >= kHugePage / 2;
  const size_t page = huge ? kHugePage : static_cast<size_t>(getpagesize());
  bytes = RoundUp(bytes, page);
  void* target = MapAligned(bytes, page);
  // Small pages are copied, so that huge ones take their place. Huge pages are moved.
  const bool move = capacity_ >= kHugePage;
  if (move &&
      mremap(data_, capacity_, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED) {
    munmap(target, bytes);
    ThrowOutOfMemory(bytes);
  }
  if (huge) AdviseOnPages(target, bytes);
  if (!move && data_ != nullptr) {
    std::copy_n(as<char>(), capacity_, static_cast<char*>(target));
    munmap(data_, capacity_);
  }
  data_ = target;
  capacity_ = bytes;
}

std::span<char> Region::ReserveAhead(size_t used, size_t bytes) {
  Reserve(bytes);
  const size_t page = capacity_ >= kHugePage ? kHugePage : static_cast<size_t>(getpagesize());
  return {as<char>() + RoundUp(used, page), as<char>() + RoundUp(bytes, page)};
}

void Region::Release(size_t bytes) {
  bytes = std::min(bytes, capacity_) / kHugePage * kHugePage;
  if (bytes != 0) madvise(data_, bytes, MADV_DONTNEED);
}

void Region::Trim(size_t bytes) {
  const bool huge = capacity_ >= kHugePage && !avoids_huge_pages;
  bytes = RoundUp(bytes, huge ? kHugePage : static_cast<size_t>(getpagesize()));
  if (bytes < capacity_) madvise(as<char>() + bytes, capacity_ - bytes, MADV_DONTNEED);
}

}  // namespace rowmill
