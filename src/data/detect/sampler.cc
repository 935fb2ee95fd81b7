#include "data/detect/sampler.h"

#include <algorithm>
#include <iterator>

#include "base/os/interrupt.h"
#include "base/random.h"

namespace rowmill::data {

std::optional<uint64_t> StreamSampler::Count(size_t most) {
  const size_t count = reader_.Peek(most).records.size();
  return count < most && !reader_.is_paused() ? std::optional(count) : std::nullopt;
}

DatasetSampler::DatasetSampler(Dataset& dataset, RecordRange own, ThreadPool& pool)
    : dataset_(dataset), own_(own), pool_(pool) {
  dataset.Hold(own);
}

RecordList DatasetSampler::Draw(size_t most) {
  constexpr size_t kLargestSample = 16384;
  return DrawMany(dataset_.size() < most ? most : std::min(most, kLargestSample));
}

// Short runs cost fewer reads than single records, and show rows that repeat or count upwards. Each
// lies at a random place in its stretch, so that no period in the input is followed.
RecordList DatasetSampler::DrawMany(size_t most) {
  constexpr size_t kMostRuns = 1024;
  const uint64_t all = dataset_.size();
  const uint64_t count = std::min<uint64_t>(all, most);
  if (count == last_draw_.records.size()) return last_draw_;
  const uint64_t runs = count == all ? 1 : std::min(count / 2, kMostRuns);
  const uint64_t length = count / runs;
  Random random(0, Purpose::kSample);
  std::vector<RecordRange> ranges;
  for (uint64_t run = 0; run < runs; ++run) {
    const uint64_t first = all * run / runs;
    const uint64_t begin = first + random.Below(all * (run + 1) / runs - first - length + 1);
    ranges.push_back({begin, begin + length});
  }
  last_draw_ = Fetch(ranges);
  return last_draw_;
}

RecordList DatasetSampler::FirstWithKeys() {
  std::vector<RecordRange> ranges;
  for (const uint64_t number : dataset_.first_with_keys()) {
    if (ranges.empty() || ranges.back().end != number) ranges.push_back({number, number});
    ++ranges.back().end;
  }
  return Fetch(ranges);
}

RecordList DatasetSampler::Fetch(std::span<const RecordRange> ranges) const {
  // Reading in parts bounds the memory that cells take before they are dropped.
  constexpr uint64_t kPart = 256;
  std::vector<StoredRecords> shares(std::min(static_cast<size_t>(pool_.size()), ranges.size()));
  pool_.ForEach("fetch sample", shares.size(), [&](size_t i) {
    const auto start = [&](size_t share) { return ranges.size() * share / shares.size(); };
    for (const RecordRange range : ranges.subspan(start(i), start(i + 1) - start(i))) {
      const uint64_t end = std::min(range.end, own_.end);
      for (uint64_t first = std::max(range.begin, own_.begin); first < end; first += kPart)
        dataset_.Read({first, std::min(first + kPart, end)},
                      [&](const Record& record) { shares[i].Add(record); });
    }
  });
  RecordList own;
  for (StoredRecords& share : shares) share.Read(SIZE_MAX, own);
  return dataset_.Gather(own);
}

RecordList DatasetSampler::Search(const RareValues& rare) {
  constexpr uint64_t kPart = 512;
  std::vector<StoredRecords> found(static_cast<size_t>(pool_.size()));
  pool_.ForEach("seek rare values", found.size(), [&](size_t thread) {
    RareValues own = rare;
    StoredRecords part;
    const uint64_t end = own_.begin + own_.size() * (thread + 1) / found.size();
    for (uint64_t first = own_.begin + own_.size() * thread / found.size();
         first < end && own.seeks_any(); first += kPart) {
      ThrowIfInterrupted();
      part.Clear();
      dataset_.Read({first, std::min(first + kPart, end)},
                    [&](const Record& record) { part.Add(record); });
      own.Sift(part.list().records, found[thread]);
    }
  });
  RecordList own;
  for (const StoredRecords& each : found) MergeRecords(each.list(), own);
  const RecordList candidates = dataset_.Gather(own);
  StoredRecords chosen;
  RareValues(rare).Sift(candidates.records, chosen);
  return chosen.list();
}

void MergeRecords(const RecordList& more, RecordList& list) {
  if (more.records.empty()) return;
  std::vector<Record> both;
  std::ranges::set_union(list.records, more.records, std::back_inserter(both), {}, &Record::number,
                         &Record::number);
  list.records = std::move(both);
  list.storage.insert(list.storage.end(), more.storage.begin(), more.storage.end());
}

}  // namespace rowmill::data
