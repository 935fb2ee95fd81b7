// The keys that a pull or a push is about.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/memory.h"
#include "table/keys/key.h"

namespace rowmill::table {

// Distinct keys of one table.
struct KeyList {
  Buffer<Key> keys;
  // The text behind each key, borrowed. Empty if no key has any.
  Buffer<std::string_view> names;
  // How often each occurs in its batch, for admission. A key without a count occurs once.
  Buffer<uint32_t> counts;

  Id IdAt(size_t i) const { return {keys[i], names.empty() ? std::string_view() : names[i]}; }
};

// What a key without a row reads as.
enum class Absent { kInitial, kZero };

}  // namespace rowmill::table
