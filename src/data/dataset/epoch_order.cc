#include "data/dataset/epoch_order.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/math.h"
#include "base/random.h"
#include "data/dataset/dataset.h"

namespace rowmill::data {
namespace {

// Short splits mix better, and long ones suit a disk, which a larger input is likelier to come
// from.
uint64_t SplitRecords(uint64_t records) {
  return std::clamp<uint64_t>(std::bit_floor(records >> 15), 128, 2048);
}

}  // namespace

std::vector<LaneShare> ShareOut(const Dataset& dataset, uint64_t batch, uint32_t lanes,
                                bool by_files) {
  const std::vector<Dataset::File>& files = dataset.files();
  const auto start = [&](uint32_t lane) -> uint64_t {
    if (!by_files) return __uint128_t{dataset.size()} * LaneStart(batch, lane, lanes) / batch;
    const size_t file = DivideUp(files.size() * lane, lanes);
    return file < files.size() ? files[file].records.begin : dataset.size();
  };
  std::vector<LaneShare> shares;
  for (uint32_t lane = 0; lane < lanes; ++lane) {
    shares.push_back(
        {.records = {start(lane), start(lane + 1)},
         .in_batch = by_files ? DivideUp(batch, lanes)
                              : LaneStart(batch, lane + 1, lanes) - LaneStart(batch, lane, lanes)});
  }
  return shares;
}

RecordRange RecordsOf(const std::vector<LaneShare>& shares, LaneRange lanes) {
  if (lanes.size() == 0) return {};
  return {shares[lanes.begin].records.begin, shares[lanes.end - 1].records.end};
}

EpochOrder::EpochOrder(std::vector<LaneShare> shares, LaneRange own, uint64_t window_steps,
                       uint64_t seed, uint64_t epoch)
    : shares_(std::move(shares)), own_(own), window_steps_(window_steps) {
  for (const LaneShare& share : shares_) {
    if (share.in_batch != 0)
      steps_ = std::max(steps_, DivideUp(share.records.size(), share.in_batch));
  }
  const uint64_t size = SplitRecords(shares_.back().records.end);
  for (uint32_t lane = own.begin; lane < own.end; ++lane) {
    const RecordRange all = shares_[lane].records;
    std::vector<Split>& splits = splits_.emplace_back();
    for (uint64_t first = all.begin; first < all.end; first += size)
      splits.push_back({.records = {first, std::min(first + size, all.end)}});
    Random(seed, Purpose::kSplits, epoch, lane).Shuffle(std::span(splits));
    uint64_t place = 0;
    for (Split& split : splits) split.place = std::exchange(place, place + split.records.size());
  }
}

std::vector<RecordRange> EpochOrder::Splits(uint32_t lane, uint64_t window) const {
  const std::vector<Split>& splits = splits_[lane - own_.begin];
  const uint64_t size = window_steps_ * shares_[lane].in_batch;
  const uint64_t begin = window * size;
  const uint64_t end = std::min(begin + size, shares_[lane].records.size());
  std::vector<RecordRange> ranges;
  if (begin >= end) return ranges;
  for (auto split = std::ranges::upper_bound(splits, begin, {}, &Split::place) - 1;
       split != splits.end() && split->place < end; ++split) {
    const uint64_t first = split->records.begin;
    ranges.push_back({first + std::max(begin, split->place) - split->place,
                      std::min(first + end - split->place, split->records.end)});
  }

  // In the order of the input, a disk seeks less, and neighbours become one read.
  std::ranges::sort(ranges, {}, &RecordRange::begin);
  std::vector<RecordRange> merged;
  for (const RecordRange range : ranges) {
    if (merged.empty() || merged.back().end != range.begin) merged.push_back(range);
    merged.back().end = range.end;
  }
  return merged;
}

}  // namespace rowmill::data
