// A list of ids, as users give them.
#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>

#include "table/keys/key.h"
#include "table/keys/key_list.h"

namespace rowmill::table {

// Keys, which may repeat, with a copy of the text behind each.
class IdList {
 public:
  const KeyList& list() const { return list_; }
  size_t size() const { return list_.keys.size(); }
  Id operator[](size_t i) const { return list_.IdAt(i); }

  void Add(Id id);
  void Append(const KeyList& more);
  // Each gets the key that its digits would get in a file.
  void AppendIntegers(std::span<const int64_t> values);
  // `names` is empty, or has a name and a zero byte for each key. Throws an InputError otherwise.
  void AppendPacked(std::span<const Key> keys, std::string_view names);
  void Clear();
  // Adds to how often key i has occurred.
  void Count(size_t i, uint32_t occurrences) {
    if (i >= list_.counts.size()) list_.counts.resize(size(), 0);
    list_.counts[i] += occurrences;
  }

  // The names in that form.
  std::string PackNames() const;

 private:
  KeyList list_;
  std::unique_ptr<std::pmr::monotonic_buffer_resource> text_;
};

}  // namespace rowmill::table
