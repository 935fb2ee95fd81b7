// Keeps the ids of rows, for export.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>

#include "base/memory.h"
#include "table/row_set.h"

namespace rowmill::table {

// The text behind each row's key, end to end. A row without any costs a byte and a half.
class RowNames {
 public:
  size_t bytes() const { return text_bytes_ + size_ / kGroup * sizeof(size_t); }

  void Append(std::string_view name) {
    if (size_++ % kGroup == 0) MarkGroup();
    text_.Reserve(text_bytes_ + name.size() + 1);
    *std::ranges::copy(name, text_.as<char>() + text_bytes_).out = '\0';
    text_bytes_ += name.size() + 1;
  }

  // As Region::ReserveAhead, for so many more names of the usual length.
  std::span<char> ReserveAhead(size_t names) {
    return text_.ReserveAhead(text_bytes_, text_bytes_ + names * (text_bytes_ / (size_ + 1) + 1));
  }

  // Sets names[i] to that of row first + i. They hold until the next change.
  void Get(size_t first, std::span<std::string_view> names) const;
  void Remove(const Removal& removal);

 private:
  static constexpr size_t kGroup = 16;

  void MarkGroup();

  Region text_;    // Each name ends in a zero byte.
  Region starts_;  // Of each group of rows.
  size_t text_bytes_ = 0;
  size_t size_ = 0;
};

}  // namespace rowmill::table
