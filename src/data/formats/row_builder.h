// Builds a row from a record that names its columns.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "data/cells/item_lists.h"
#include "data/cells/typed_cell.h"
#include "data/formats/keyed_record.h"
#include "data/schema/column_names.h"
#include "kernels/scan.h"

namespace rowmill::data {

// Sorts one keyed record's values into columns as they are parsed. It takes the calls that a
// KeyedRecord takes, and throws a BadRecord for a value that has no place.
class RowBuilder {
  static constexpr char kDefaults[kernels::kScanPadding] = "0";

 public:
  // What a value is until the record gives one. Both are padded, and told by their addresses.
  static constexpr std::string_view kZero{kDefaults, 1};
  static constexpr std::string_view kUnset = kZero.substr(1);

  // Sets `values` for the columns of single values, and adds to `lists` for the others.
  RowBuilder(const Record& record, const ColumnMap& columns, std::span<std::string_view> values,
             std::span<ItemLists> lists)
      : record_(record), columns_(columns), values_(values.data()), lists_(lists.data()) {
    for (const size_t column : columns.singles()) values[column] = kUnset;
    for (const size_t column : columns.listed_numbers()) values[column] = kZero;
  }

  [[gnu::always_inline]] void Open(std::string_view name, bool is_array = false) {
    // A vector's name may stand before each of its elements. A short one is as quickly looked up.
    if (name.size() <= sizeof(uint64_t) || name != name_) slot_ = columns_.Find(name);
    name_ = name;
    is_array_ = is_array;
    if (slot_ == nullptr) [[unlikely]]
      RequireLenient(record_, name);
  }

  [[gnu::always_inline]] void Add(Item item) {
    if (++items_ > kMaxItems) [[unlikely]]
      RefuseManyItems(record_);
    if (slot_ == nullptr) [[unlikely]]
      return MentionUnknown(record_, name_);
    const ColumnMap::Slot& slot = *slot_;
    if (!is_array_ && slot.shape.separator != 0) [[unlikely]]
      return lists_[slot.column].AddText(record_, item.text(), slot.shape.separator);
    if (!slot.numbers.empty() && item.value_size != 0) {
      // A second value for the same id stays in the list.
      const size_t column = IsTyped(item.text()) ? slot.numbers.Find(TextOfCell(item.text()))
                                                 : slot.numbers.Find(item.text());
      if (column != NameIndex::kNone && values_[column].data() == kZero.data()) {
        values_[column] = item.value();
        return;
      }
    }
    slot.shape.is_list ? lists_[slot.column].Add(item) : SetValue(slot, item);
  }

  [[gnu::always_inline]] void Add(std::string_view name, std::string_view text) {
    Open(name);
    Add(Item::Of(text));
  }

 private:
  // The elements of a vector fill its columns in order.
  [[gnu::always_inline]] void SetValue(const ColumnMap::Slot& slot, Item item) {
    const size_t end = slot.column + slot.width;
    size_t column = after_last_ > slot.column && after_last_ < end ? after_last_ : slot.column;
    while (column < end && values_[column].data() != kUnset.data()) ++column;
    if (column < end) {
      values_[column] = item.value_size != 0 ? item.value() : item.text();
      after_last_ = column + 1;
    } else if (slot.shape.is_used) {
      RefuseSecondValue(record_, slot);
    }
  }

  // Static, so that the members can stay in registers.
  static void RequireLenient(const Record& record, std::string_view unknown_name);
  static void MentionUnknown(const Record& record, std::string_view name);
  [[noreturn]] static void RefuseSecondValue(const Record& record, const ColumnMap::Slot& slot);

  const Record& record_;
  const ColumnMap& columns_;
  std::string_view* values_;
  ItemLists* lists_;

  std::string_view name_;
  const ColumnMap::Slot* slot_ = nullptr;
  bool is_array_ = false;
  size_t after_last_ = 0;
  size_t items_ = 0;
};

void ParseSparseText(const Record& record, TextArena& arena, RowBuilder out);

}  // namespace rowmill::data
