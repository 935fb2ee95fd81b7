#include "data/formats/name_index.h"

#include <utility>

#include "base/hash.h"

namespace rowmill::data {

void NameIndex::Add(std::string_view name, size_t number) {
  constexpr size_t kSlotsForEach = 16;
  constexpr size_t kCrowded = 4096;  // Beyond it the cache matters more than collisions.
  const std::string padded = std::string(name) + std::string(sizeof(uint64_t), '\0');
  name = std::string_view(padded).substr(0, name.size());
  if (Find(name) != kNone) return;
  names_.emplace_back(name);
  while (slots_.size() < names_.size() * (slots_.size() < kCrowded ? kSlotsForEach : 2)) {
    --shift_;
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(slots_.size() * 2))) {
      if (slot.number != kNone) Insert(slot);
    }
  }
  Insert({.word = WordOf(name),
          .number = number,
          .size = static_cast<uint32_t>(name.size()),
          .name = static_cast<uint32_t>(names_.size() - 1)});
}

uint64_t NameIndex::LongWordOf(std::string_view name) { return HashText(name); }

void NameIndex::Insert(const Slot& slot) {
  size_t at = Home(slot.word);
  while (slots_[at].number != kNone) at = (at + 1) & (slots_.size() - 1);
  slots_[at] = slot;
}

}  // namespace rowmill::data
