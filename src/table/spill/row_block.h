// Carries rows between a table's memory and its disk.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "kernels/matrix.h"
#include "table/keys/key.h"

namespace rowmill::table {

// A copy of some rows as they are stored.
class RowBlock {
 public:
  explicit RowBlock(size_t stride) : stride_(stride) {}

  size_t size() const { return keys_.size(); }
  // Large enough to be worth handing on, and small enough for the cache.
  bool is_full() const { return words_.size() * sizeof(float) + size() * 32 >= 128 << 10; }
  std::span<const Key> keys() const { return keys_; }
  ConstMatrix words() const { return {words_.data(), size(), stride_}; }
  std::string_view name(size_t i) const {
    return {names_.data() + name_ends_[i], names_.data() + name_ends_[i + 1]};
  }
  // The serial of the ChangeLog that knows of the row's last change, or 0.
  uint32_t changed_in(size_t i) const { return changed_in_[i]; }

  // `words` may have any alignment.
  void Add(Key key, const void* words, std::string_view name, uint32_t changed_in) {
    keys_.push_back(key);
    if (words_.capacity() < size() * stride_) Grow();
    words_.resize(size() * stride_);
    std::memcpy(&words_[words_.size() - stride_], words, stride_ * sizeof(float));
    name_ends_.push_back((names_ += name).size());
    changed_in_.push_back(changed_in);
  }

  void Clear() {
    keys_.clear();
    words_.clear();
    names_.clear();
    name_ends_.resize(1);
    changed_in_.clear();
  }

 private:
  // A Buffer moves its floats one by one, so it should seldom have to.
  void Grow() { words_.reserve(std::max<size_t>(2 * size() * stride_, 16 << 10)); }

  size_t stride_;
  std::vector<Key> keys_;
  Buffer<float> words_;
  std::string names_;
  std::vector<size_t> name_ends_{0};
  std::vector<uint32_t> changed_in_;
};

using BlockVisitor = FunctionRef<void(const RowBlock&)>;

}  // namespace rowmill::table
