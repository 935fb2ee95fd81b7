#include "table/admission_counter.h"

#include <algorithm>
#include <utility>

namespace rowmill::table {
namespace {

constexpr uint32_t kChanged = 1 << 9;
constexpr uint32_t kCount = kChanged - 1;
constexpr uint32_t kFingerprint = ~(kChanged | kCount);
static_assert(AdmissionCounter::kMaxCount <= kCount);

uint32_t FingerprintOf(Key key) {
  return std::max(static_cast<uint32_t>(Mix(key) >> 32) & kFingerprint, 2 * kChanged);
}

// Not in the fingerprints' order, or a table that grows while it is restored would be one cluster.
size_t HomeOf(uint32_t fingerprint, size_t slots) {
  return ScaleTo(Mix(fingerprint + slots), slots);
}

// Its slot, or the empty one that it would get.
uint32_t& Probe(std::vector<uint32_t>& slots, uint32_t fingerprint) {
  size_t at = HomeOf(fingerprint, slots.size());
  while (slots[at] != 0 && (slots[at] & kFingerprint) != fingerprint)
    at = at + 1 == slots.size() ? 0 : at + 1;
  return slots[at];
}

}  // namespace

uint32_t& AdmissionCounter::SlotOf(Bucket& bucket, uint32_t fingerprint) {
  if (size_t{bucket.used} * 4 >= bucket.slots.size() * 3) Rebuild(bucket);
  uint32_t& slot = Probe(bucket.slots, fingerprint);
  bucket.used += slot == 0 ? 1 : 0;
  return slot |= fingerprint;
}

void AdmissionCounter::Set(Bucket& bucket, uint32_t& slot, uint32_t count, bool changed) {
  bucket.counting += (count != 0 ? 1 : 0) - ((slot & kCount) != 0 ? 1 : 0);
  slot = (slot & kFingerprint) | (changed ? kChanged : 0) | count;
}

void AdmissionCounter::Rebuild(Bucket& bucket) {
  std::vector<uint32_t> old = std::move(bucket.slots);
  slot_count_ -= old.size();
  std::erase_if(old, [](uint32_t slot) { return (slot & ~kFingerprint) == 0; });
  bucket.slots.assign(old.size() * 2 + 4, 0);
  bucket.used = static_cast<uint32_t>(old.size());
  slot_count_ += bucket.slots.size();
  for (const uint32_t slot : old) Probe(bucket.slots, slot & kFingerprint) = slot;
}

void AdmissionCounter::Forget(Bucket& bucket) {
  tracks_changes_ = false;
  while (bucket.counting > kMostInBucket * 3 / 4) {
    for (uint32_t& slot : bucket.slots) Set(bucket, slot, (slot & kCount) / 2, false);
  }
  Rebuild(bucket);
}

void AdmissionCounter::Admit(const KeyList& list, uint32_t enough, Buffer<uint32_t>& places) {
  if (places.empty()) return;
  buckets_.resize(kBuckets);
  const auto bucket_at = [&](uint32_t place) -> Bucket& {
    return buckets_[BucketOf(list.keys[place])];
  };
  const auto slot_at = [&](uint32_t place) -> uint32_t& {
    return Probe(bucket_at(place).slots, FingerprintOf(list.keys[place]));
  };
  // All are counted before any is judged, and judged before any is reset, in case two share a slot.
  bool is_crowded = false;
  bool has_enough = false;
  for (size_t i = 0; i < places.size(); ++i) {
    if (constexpr size_t kAhead = 8; i + kAhead < places.size()) {
      const std::vector<uint32_t>& slots = bucket_at(places[i + kAhead]).slots;
      Prefetch(slots.data() + HomeOf(FingerprintOf(list.keys[places[i + kAhead]]), slots.size()));
    }
    Bucket& bucket = bucket_at(places[i]);
    uint32_t& slot = SlotOf(bucket, FingerprintOf(list.keys[places[i]]));
    const uint32_t seen =
        places[i] < list.counts.size() ? std::clamp(list.counts[places[i]], 1U, enough) : 1;
    Set(bucket, slot, std::min((slot & kCount) + seen, enough), tracks_changes_);
    has_enough |= (slot & kCount) == enough;
    is_crowded |= bucket.counting > kMostInBucket;
  }
  const Buffer<uint32_t> counted = is_crowded ? places : Buffer<uint32_t>();
  std::erase_if(places,
                [&](uint32_t place) { return !has_enough || (slot_at(place) & kCount) < enough; });
  for (const uint32_t place : places) Set(bucket_at(place), slot_at(place), 0, tracks_changes_);
  for (const uint32_t place : counted) {
    if (bucket_at(place).counting > kMostInBucket) Forget(bucket_at(place));
  }
}

void AdmissionCounter::Clear() {
  if (!buckets_.empty()) *this = {};
}

void AdmissionCounter::Restore(std::span<const Entry> entries) {
  for (const Entry entry : entries) {
    const uint32_t fingerprint = static_cast<uint32_t>(entry) & kFingerprint;
    if (BucketOfEntry(entry) >= kBuckets || fingerprint == 0) continue;
    buckets_.resize(kBuckets);
    Bucket& bucket = buckets_[BucketOfEntry(entry)];
    Set(bucket, SlotOf(bucket, fingerprint), entry & kCount, false);
  }
}

void AdmissionCounter::Scan(bool only_changed,
                            FunctionRef<void(std::span<const Entry>)> visit) const {
  constexpr size_t kPiece = 1 << 15;
  std::vector<Entry> entries;
  for (uint64_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    for (const uint32_t slot : buckets_[bucket].slots) {
      if ((slot & (only_changed ? kChanged : kCount)) != 0)
        entries.push_back(bucket << 32 | (slot & ~kChanged));
    }
    if (entries.size() < kPiece && bucket + 1 < buckets_.size()) continue;
    visit(entries);
    entries.clear();
  }
}

void AdmissionCounter::TrackChanges(bool on) {
  tracks_changes_ = on;
  for (Bucket& bucket : buckets_) {
    for (uint32_t& slot : bucket.slots) slot &= ~kChanged;
  }
}

}  // namespace rowmill::table
