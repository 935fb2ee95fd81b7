// Finds a column by its name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/cells/byte_words.h"

namespace rowmill::data {

// A fixed set of names with a number each, searched once for every value of a keyed record. A name
// of up to eight bytes is hashed and compared as one word, and the table is sparse enough that the
// first probe nearly always decides.
class NameIndex {
 public:
  static constexpr size_t kNone = SIZE_MAX;

  bool empty() const { return names_.empty(); }
  // The first number given for a name stays.
  void Add(std::string_view name, size_t number);

  // Eight bytes from the start of `name` must be readable.
  [[gnu::always_inline]] size_t Find(std::string_view name) const {
    const uint64_t word = WordOf(name);
    for (size_t at = Home(word);; at = (at + 1) & (slots_.size() - 1)) {
      const Slot& slot = slots_[at];
      if (slot.number == kNone) return kNone;
      if (slot.word == word && slot.size == name.size() &&
          (name.size() <= 8 || names_[slot.name] == name))
        return slot.number;
    }
  }

 private:
  struct Slot {
    uint64_t word = 0;
    size_t number = kNone;
    uint32_t size = 0;
    uint32_t name = 0;
  };

  static uint64_t WordOf(std::string_view name) {
    if (name.size() > 8) return LongWordOf(name);
    const size_t half_shift = (8 - name.size()) * 4;
    return LoadWord(name.data()) << half_shift << half_shift;
  }
  static uint64_t LongWordOf(std::string_view name);
  size_t Home(uint64_t word) const { return (word ^ word >> 32) * 0x9e3779b97f4a7c15 >> shift_; }
  void Insert(const Slot& slot);

  std::vector<std::string> names_;
  std::vector<Slot> slots_ = std::vector<Slot>(2);
  int shift_ = 63;
};

}  // namespace rowmill::data
