// Large blocks of memory, and vectors that are made of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace rowmill {

class ThreadPool;

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kHugePage = size_t{2} << 20;

// Zero-filled memory straight from the kernel, in huge pages once it is large enough. Pages cost
// nothing until they are touched, and growing moves them without a copy.
class Region {
 public:
  Region() = default;
  explicit Region(size_t bytes) { Reserve(bytes); }
  Region(Region&& other) noexcept { swap(other); }
  Region& operator=(Region other) noexcept {
    swap(other);
    return *this;
  }
  ~Region();

  // Makes room for `bytes`. The contents stay, the address may change.
  void Reserve(size_t bytes) {
    if (bytes > capacity_) Grow(bytes);
  }
  // Makes room for `bytes`, and returns the pages that those beyond the first `used` will add.
  std::span<char> ReserveAhead(size_t used, size_t bytes);
  // Gives back the whole huge pages within the first `bytes`, which are not needed any more.
  void Release(size_t bytes);
  // The same for the pages beyond the first `bytes`.
  void Trim(size_t bytes);

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  void Grow(size_t bytes);
  void swap(Region& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
  }

  void* data_ = nullptr;
  size_t capacity_ = 0;
};

// Memory that starts on a cache line and, if it is large, lies in huge pages.
void* AllocateAligned(size_t bytes);
void FreeAligned(void* memory);
// Has the kernel back the pages of these areas now, on all threads. It changes no byte, so it does
// no harm if they have moved meanwhile. Only a hint, which Linux ignores before 5.14.
void Populate(const std::vector<std::span<char>>& areas, ThreadPool& pool);
// Has the allocator give back to the kernel what it can.
void ReleaseFreeMemory();
// From now on, this process gets small pages. Each array that grows can waste most of a huge one,
// which a process with many tables and little memory cannot afford.
void AvoidHugePages();

// Leaves new elements uninitialised.
template <class T>
struct BufferAllocator {
  using value_type = T;

  BufferAllocator() = default;
  template <class U>
  explicit BufferAllocator(const BufferAllocator<U>& /*other*/) {}

  T* allocate(size_t n) { return static_cast<T*>(AllocateAligned(n * sizeof(T))); }
  void deallocate(T* p, size_t /*n*/) { FreeAligned(p); }
  template <class U>
  void construct(U* p) {
    ::new (p) U;
  }
  bool operator==(const BufferAllocator&) const = default;
};

// A vector for hot paths: resize() does not write to the new elements.
template <class T>
using Buffer = std::vector<T, BufferAllocator<T>>;

// As Buffer::insert at the end, which would copy the elements one by one.
template <class T>
void AppendAll(std::span<const std::type_identity_t<T>> more, Buffer<T>& buffer) {
  const size_t size = buffer.size();
  buffer.resize(size + more.size());
  std::copy_n(more.data(), more.size(), buffer.data() + size);
}

inline void Prefetch(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");  // Or GCC takes a function that only prefetches for pure, and drops its calls.
}

// Every cache line of [address, address + bytes).
inline void Prefetch(const void* address, size_t bytes) {
  const char* first = static_cast<const char*>(address);
  for (size_t offset = 0; offset < bytes; offset += kCacheLine) Prefetch(first + offset);
  Prefetch(first + bytes - 1);
}

}  // namespace rowmill
