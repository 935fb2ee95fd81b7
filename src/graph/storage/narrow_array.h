// Stores integers in as few bytes as they need.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/memory.h"

namespace rowmill::graph {

// Unsigned integers, zero at first, that take four bytes each unless the largest needs eight.
class NarrowArray {
 public:
  NarrowArray() = default;
  NarrowArray(size_t size, uint64_t largest)
      : size_(size), shift_(largest > UINT32_MAX ? 3 : 2), memory_(bytes()) {}

  size_t size() const { return size_; }
  size_t bytes() const { return size_ << shift_; }
  std::span<char> memory() const { return {memory_.as<char>(), bytes()}; }
  const void* address(size_t i) const { return memory_.as<char>() + (i << shift_); }

  // Calls use(pointer to the first entry), so that a loop tests the width once.
  template <class Use>
  decltype(auto) With(const Use& use) const {
    return shift_ == 2 ? use(memory_.as<uint32_t>()) : use(memory_.as<uint64_t>());
  }
  uint64_t operator[](size_t i) const {
    return shift_ == 2 ? memory_.as<uint32_t>()[i] : memory_.as<uint64_t>()[i];
  }
  void Set(size_t i, uint64_t value) {
    With([&]<class T>(T* values) { values[i] = static_cast<T>(value); });
  }

  // Gives the memory behind the dropped entries back.
  void Truncate(size_t size) {
    size_ = size;
    memory_.Trim(bytes());
  }

 private:
  size_t size_ = 0;
  int shift_ = 2;
  Region memory_;
};

}  // namespace rowmill::graph
