// Gives an id a row only once it has been seen often enough.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "table/keys/key_list.h"

namespace rowmill::table {

// Counts the ids that have no row yet, in about 7 bytes each. An id is known by 32 bits of its
// hash, so two rarely share a count and are admitted early. Each bucket is counted apart, and no
// result depends on the order of the keys within a step, so any number of servers counts alike.
class AdmissionCounter {
 public:
  static constexpr uint32_t kMaxCount = 500;
  // A bucket that counts more ids halves its counts, and so forgets those that it has seen once.
  static constexpr size_t kMostInBucket = 24'000;

  // An id's bucket, fingerprint and count, as it is saved.
  using Entry = uint64_t;
  static uint32_t BucketOfEntry(Entry entry) { return static_cast<uint32_t>(entry >> 32); }

  size_t bytes() const { return slot_count_ * sizeof(uint32_t); }

  // Counts the keys at `places` in `list`, and leaves in `places` those that have reached `enough`.
  // Their counts start again.
  void Admit(const KeyList& list, uint32_t enough, Buffer<uint32_t>& places);
  void Clear();

  void Restore(std::span<const Entry> entries);
  void Scan(bool only_changed, FunctionRef<void(std::span<const Entry>)> visit) const;
  // Takes the counts as unchanged, and notes changes from here on, or does not.
  void TrackChanges(bool on);
  // False also once counts have been forgotten, which no list of entries can express.
  bool tracks_changes() const { return tracks_changes_; }

 private:
  // Linear probing. A slot has the fingerprint, a bit for "changed" and the count; 0 is empty.
  struct Bucket {
    std::vector<uint32_t> slots;
    uint32_t used = 0;
    uint32_t counting = 0;  // Slots whose count is not 0.
  };

  uint32_t& SlotOf(Bucket& bucket, uint32_t fingerprint);
  static void Set(Bucket& bucket, uint32_t& slot, uint32_t count, bool changed);
  void Rebuild(Bucket& bucket);
  void Forget(Bucket& bucket);

  std::vector<Bucket> buckets_;  // Made on first use.
  size_t slot_count_ = 0;
  bool tracks_changes_ = false;
};

}  // namespace rowmill::table
