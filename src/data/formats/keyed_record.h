// What every format but the delimited one is parsed into: named groups of cells.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/memory.h"
#include "data/cells/text_arena.h"
#include "data/source/record.h"

namespace rowmill::data {

// In one record, over all its columns.
inline constexpr size_t kMaxItems = size_t{1} << 20;
inline constexpr size_t kMaxNesting = 32;

// Drops the trailing spaces of a literal. They are its padding, so reading past the name is safe.
constexpr std::string_view PaddedName(std::string_view text) {
  return text.substr(0, text.find(' '));
}

// The names of what libsvm, libffm and Vowpal Wabbit leave unnamed.
inline constexpr std::string_view kLabelName = PaddedName("label        ");
inline constexpr std::string_view kFeaturesName = PaddedName("features        ");
inline constexpr std::string_view kQueryName = PaddedName("qid        ");
inline constexpr std::string_view kImportanceName = PaddedName("importance        ");
inline constexpr std::string_view kTagName = PaddedName("tag        ");

// An id or a number, as a cell. An id may be followed by a colon and its value.
// Eight bytes from the start of each are readable.
struct Item {
  const char* start;
  uint32_t size;
  uint32_t value_size;

  static Item Of(std::string_view text, size_t value_size = 0) {
    return {.start = text.data(),
            .size = static_cast<uint32_t>(text.size()),
            .value_size = static_cast<uint32_t>(value_size)};
  }
  // A copy of an id and its value, side by side.
  static Item Joined(std::string_view id, std::string_view value, TextArena& arena);

  std::string_view text() const { return {start, size}; }
  // Empty if it has none.
  std::string_view value() const { return {start + size + 1, value_size}; }
};

class KeyedRecord {
 public:
  // A name may head several groups. Eight bytes from its start are readable.
  struct Group {
    std::string_view name;
    uint32_t first = 0;
    bool is_array = false;  // Written as a list, however many items it has.
  };

  // Throws a BadRecord. The names and items point into the record's text or into `arena`.
  void Parse(const Record& record, TextArena& arena);

  // The same, but clears `arena` first, and returns false for a malformed record.
  bool ParseIfGood(const Record& record, TextArena& arena);
  // Replaces each typed cell by its text.
  void WriteOutTypedCells(TextArena& arena);

  size_t size() const { return group_count_; }
  const Group& operator[](size_t i) const { return groups_[i]; }
  std::span<const Item> ItemsOf(size_t i) const {
    return {items_.data() + groups_[i].first,
            items_.data() + (i + 1 < size() ? groups_[i + 1].first : item_count_)};
  }

  // For the parsers.
  void Clear() { group_count_ = item_count_ = 0; }
  void Open(std::string_view name, bool is_array = false) {
    if (group_count_ == capacity_) Grow();
    // Member by member, since a copy of the whole would stall on the narrower stores before it.
    Group& group = groups_[group_count_++];
    group.name = {name.data(), name.size()};
    group.first = static_cast<uint32_t>(item_count_);
    group.is_array = is_array;
  }
  void Add(Item item) {
    if (item_count_ == capacity_) Grow();
    Item& added = items_[item_count_++];
    added.start = item.start;
    added.size = item.size;
    added.value_size = item.value_size;
  }
  void Add(std::string_view name, std::string_view text) {
    Open(name);
    Add(Item::Of(text));
  }

 private:
  // Throws a BadRecord at the limit.
  void Grow();

  const Record* record_ = nullptr;
  Buffer<Group> groups_;
  Buffer<Item> items_;
  size_t capacity_ = 0;  // Of both.
  size_t group_count_ = 0;
  size_t item_count_ = 0;
};

// For a record with more than kMaxItems.
[[noreturn]] void RefuseManyItems(const Record& record);

// Throws a BadRecord unless the record is UTF-8 without a zero byte.
void RequireText(const Record& record);

// A binary value as a cell: itself if it is such text, or else in hex.
std::string TextOfBytes(std::string_view bytes);

void ParseSparseText(const Record& record, TextArena& arena, KeyedRecord& out);
void ParseJsonLine(const Record& record, TextArena& arena, KeyedRecord& out);
void ParseTfExample(const Record& record, TextArena& arena, KeyedRecord& out);

}  // namespace rowmill::data
