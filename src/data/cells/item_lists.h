// Holds the cells that are lists.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/memory.h"
#include "data/formats/keyed_record.h"
#include "data/source/record.h"

namespace rowmill::data {

// Whether an id's value is 1, as most are, or left out.
inline bool IsOne(std::string_view value) {
  return value.empty() || (value.size() == 1 && value[0] == '1');
}

// One column's lists, end to end.
struct ItemLists {
  Buffer<Item> items;
  Buffer<uint32_t> offsets;  // One more than there are rows.
  bool has_values = false;   // Other than 1.

  void Add(const Item& item) {
    items.emplace_back() = item;
    if (!has_values && !IsOne(item.value())) has_values = true;
  }

  // "a b:0.5 c", with any separator, or "['a', 'b']" as Python prints a list.
  void AddText(const Record& record, std::string_view text, char separator);

  std::span<const Item> operator[](size_t row) const {
    return {items.data() + offsets[row], items.data() + offsets[row + 1]};
  }
};

}  // namespace rowmill::data
