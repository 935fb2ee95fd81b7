// Finds the records of a log by the hashes of their keys.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/memory.h"
#include "table/spill/disk_tier.h"

namespace rowmill::table {

// A hash table of a fixed size, with twelve entries in a cache line. An entry is an offset and one
// byte of the hash, so only the record itself can confirm a match. It lies in memory, or on disk if
// the tier has no more memory for indexes.
class LogIndex {
 public:
  // Starts in memory, with room for at least `capacity` entries. Their hashes all agree in the
  // highest `common_bits`.
  LogIndex(DiskTier& tier, size_t capacity, int common_bits);
  // A copy in memory.
  LogIndex(const LogIndex& other);
  LogIndex& operator=(const LogIndex&) = delete;
  ~LogIndex() { tier_.ReturnIndexMemory(charged_); }

  size_t capacity() const { return line_count_ * kMostPerLine; }

  // Has the tier count its memory, or else moves it to disk. A failure leaves it in memory.
  void Settle();

  void Prefetch(uint64_t hash) const {
    if (!on_disk_) rowmill::Prefetch(memory_.as<Line>() + HomeOf(hash));
  }
  // Whether is_match(offset) holds for one of the entries that may be this hash's.
  template <class IsMatch>
  bool Find(uint64_t hash, const IsMatch& is_match) const;
  void Insert(uint64_t hash, uint32_t offset);
  // The entry must be there.
  void Erase(uint64_t hash, uint32_t offset);

 private:
  static constexpr size_t kEntries = 12;
  static constexpr size_t kMostPerLine = 10;

  // All zeros is an empty line.
  struct alignas(kCacheLine) Line {
    // A bit for each entry that has this tag. A free one has 0.
    uint32_t Matches(uint8_t tag) const;

    std::array<uint8_t, kEntries> tags;
    uint32_t passed;  // How many entries found this line full, and lie further on.
    std::array<uint32_t, kEntries> offsets;
  };

  // The lowest bits of a hash choose its server, and the highest its log and its line.
  static uint8_t TagOf(uint64_t hash) {
    return std::max<uint8_t>(static_cast<uint8_t>(hash >> 12), 1);
  }
  size_t HomeOf(uint64_t hash) const { return ScaleTo(hash << common_bits_, line_count_); }
  size_t After(size_t line) const { return line + 1 == line_count_ ? 0 : line + 1; }
  Line Load(size_t line) const;
  void Store(size_t line, const Line& contents);

  DiskTier& tier_;
  const size_t line_count_;
  const int common_bits_;
  Region memory_;
  std::optional<PagedBytes> on_disk_;
  size_t charged_ = 0;
};

inline uint32_t LogIndex::Line::Matches(uint8_t tag) const {
  // Gives a bit for each byte of `word` that is the tag.
  const auto matches = [tag](uint64_t word) {
    constexpr uint64_t kOnes = 0x0101010101010101;
    constexpr uint64_t kLowBits = 0x7f * kOnes;
    const uint64_t difference = word ^ tag * kOnes;
    const uint64_t is_zero = ~(((difference & kLowBits) + kLowBits) | difference | kLowBits);
    return static_cast<uint32_t>((is_zero >> 7) * 0x0102040810204080 >> 56);
  };
  const auto* bytes = reinterpret_cast<const char*>(tags.data());
  return matches(LoadBytes<uint64_t>(bytes)) | matches(LoadBytes<uint64_t>(bytes + 4)) << 4;
}

inline LogIndex::Line LogIndex::Load(size_t line) const {
  if (!on_disk_) return memory_.as<Line>()[line];
  Line contents;
  on_disk_->Read(line * sizeof(Line), {reinterpret_cast<char*>(&contents), sizeof contents});
  return contents;
}

template <class IsMatch>
bool LogIndex::Find(uint64_t hash, const IsMatch& is_match) const {
  for (size_t at = HomeOf(hash), left = line_count_; left != 0; at = After(at), --left) {
    const Line line = Load(at);
    for (uint32_t bits = line.Matches(TagOf(hash)); bits != 0; bits &= bits - 1) {
      if (is_match(line.offsets[static_cast<size_t>(std::countr_zero(bits))])) return true;
    }
    if (line.passed == 0) break;
  }
  return false;
}

}  // namespace rowmill::table
