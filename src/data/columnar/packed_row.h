// A row of a columnar file as a record, so that it can be shuffled, spooled and sent like a line.
//
// It has a word of eight bytes for each column, and then a tail. A word is 0 for a null. Or it is
// the cell itself: a text of up to eight bytes, filled up with zeros, or a short typed cell. Or it
// leads to an entry in the tail, which is a size in four bytes and then a longer cell or a list.
// A list is its items, each as the sizes of its id and its value, the id, a byte and the value.

#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"
#include "data/cells/byte_words.h"
#include "data/source/record.h"

namespace rowmill::data {

class KeyedRecord;

// The low bytes of a word that leads to the tail. Its high four are the entry's offset in the row.
inline constexpr uint16_t kPackedCell = 0xfe00;
inline constexpr uint16_t kPackedList = 0xff00;

inline bool LeadsToTail(uint64_t word) { return (word & 0xfeff) == kPackedCell; }

inline std::string_view PackedCell(const char* row, size_t column) {
  const char* const bytes = row + column * sizeof(uint64_t);
  const uint64_t word = LoadWord(bytes);
  if (!LeadsToTail(word)) return {bytes, SizeOfWord(word)};
  const char* const entry = row + (word >> 32);
  return {entry + sizeof(uint32_t), LoadBytes<uint32_t>(entry)};
}

// For a file that is_nested.
void ParsePackedRow(const Record& record, KeyedRecord& out);

}  // namespace rowmill::data
