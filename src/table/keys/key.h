// Hashes an id to a key, and a key to the bucket that places it on a server.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/hash.h"

namespace rowmill::table {

// Names a row within a table. No value is reserved.
using Key = uint64_t;

// Keys fall into a fixed number of hash ranges. Servers own whole buckets, so any number of them
// can open any checkpoint.
inline constexpr uint32_t kBuckets = 1024;

constexpr uint32_t BucketOf(Key key) {
  return static_cast<uint32_t>(Mix(key) % kBuckets);  // KeyIndex uses the high bits.
}

struct BucketRange {
  uint32_t begin = 0;
  uint32_t end = kBuckets;

  constexpr bool contains(uint32_t bucket) const { return bucket >= begin && bucket < end; }
  constexpr bool overlaps(BucketRange other) const {
    return begin < other.end && other.begin < end;
  }
  bool operator==(const BucketRange&) const = default;
};

// A user's id as a table knows it.
struct Id {
  Key key = 0;
  // The text behind the key, a prefix of what was read. Empty where the key says it all.
  std::string_view name;
};

// The key of an empty cell: the hash of no text.
inline constexpr Key kMissingKey = 0x2d06800538d394c2;

constexpr Key KeyOfNegative(int64_t value) { return Mix(static_cast<uint64_t>(value)); }

// A plain decimal integer from 0 to 2^64 - 1 is its own key. A negative one down to -2^63 is
// scrambled, so that it stays apart from those. "260.0" is 260. Any other text is hashed.
Id IdOf(std::string_view text);

// What the user typed. Empty for a missing value.
std::string TextOf(Id id);

}  // namespace rowmill::table
