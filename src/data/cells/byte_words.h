// Searching eight bytes of text at once. A result marks bytes by their top bit, and only its first
// mark is reliable.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"

namespace rowmill::data {

inline constexpr uint64_t kEachByte = 0x0101010101010101;

inline uint64_t LoadWord(const char* text) { return LoadBytes<uint64_t>(text); }

constexpr uint64_t BytesEqual(uint64_t word, char wanted) {
  word ^= kEachByte * static_cast<unsigned char>(wanted);
  return (word - kEachByte) & ~word & kEachByte * 0x80;
}

// 8 if there is none.
constexpr size_t FirstMarked(uint64_t marks) {
  return static_cast<size_t>(std::countr_zero(marks)) / 8;
}

// Of a cell that a word holds: a text that is filled up with zeros, or a short typed cell.
constexpr size_t SizeOfWord(uint64_t word) {
  return (word & 0xff) == 0 && word != 0 ? 8 : FirstMarked(BytesEqual(word, '\0'));
}

// The first `wanted` in [at, end), or `end`. For short texts this beats a call. Eight bytes past
// `end` must be readable.
inline const char* FindByte(const char* at, const char* end, char wanted) {
  for (;; at += sizeof(uint64_t)) {
    const uint64_t marks = BytesEqual(LoadWord(at), wanted);
    if (marks != 0 || end - at <= 8) return std::min(at + FirstMarked(marks), end);
  }
}

}  // namespace rowmill::data
