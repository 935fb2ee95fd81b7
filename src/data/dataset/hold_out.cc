#include "data/dataset/hold_out.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

#include <utility>
#include "base/math.h"
#include "base/random.h"
#include "data/batch/encoder.h"
#include "data/detect/copies.h"

namespace rowmill::data {
namespace {

// Every worker keeps the held-out records in memory, so there are fewer where records are large.
double UsualShare(uint64_t records, size_t window_records) {
  const double unit = std::min(8192.0, static_cast<double>(window_records) / 2);
  const auto all = static_cast<double>(records);
  return all <= 5 * unit ? 0.2 : unit * (1 + Log(all / (5 * unit))) / all;
}

// Cuts between two different times, where that comes nearest to the share that is wanted.
void HoldOutLatest(const Schema& schema, std::span<const Record> sample, HoldOutRule& rule) {
  Batch batch;
  Encoder(schema.WithoutCounts(), true).EncodeSkippingBad(sample, batch);
  Buffer<int64_t>& times = batch.times;
  std::ranges::sort(times);
  const auto share_from = [&](size_t first) {
    return static_cast<double>(times.size() - first) / static_cast<double>(times.size());
  };
  const auto miss = [&](size_t first) { return std::abs(Log(share_from(first) / rule.share)); };
  size_t best = 0;
  for (size_t first = 1; first < times.size(); ++first) {
    if (times[first] == times[first - 1] || times[first - 1] == kNoTime) continue;
    if (best == 0 || miss(first) < miss(best)) best = first;
  }
  if (best == 0) return;
  rule.from_time = times[best];
  // The latest day may hold far more examples than memory should.
  rule.share = std::min(1.0, 4 * rule.share / share_from(best));
}

std::vector<uint64_t> HashFeatures(const Batch& batch, std::span<const Schema::Field> fields) {
  constexpr uint64_t kFactor = 0x9e3779b97f4a7c15;
  std::vector<uint64_t> hashes(batch.examples);
  for (size_t field = 0; field < fields.size(); ++field) {
    const table::Key* keys = batch.tables[fields[field].table].keys.data();
    const kernels::Bags bags = batch.fields[field].bags();
    for (size_t i = 0; i < hashes.size(); ++i) {
      uint64_t hash = std::rotl(hashes[i], 23) * kFactor;
      if (bags.offsets == nullptr) {
        hash += keys[bags.positions[i]];
      } else {
        for (size_t at = bags.offsets[i]; at < bags.offsets[i + 1]; ++at)
          hash += Mix(keys[bags.positions[at]]);
      }
      hashes[i] = hash;
    }
  }
  const ConstMatrix numbers = batch.dense_features.view();
  for (size_t i = 0; i < hashes.size(); ++i)
    hashes[i] = HashBytes(numbers[i], numbers.cols * sizeof(float), hashes[i]);
  return hashes;
}

template <class T>
void KeepRows(std::span<const uint32_t> kept, T* values, size_t width = 1) {
  for (size_t i = 0; i < kept.size(); ++i) {
    for (size_t column = 0; column < width; ++column)
      values[i * width + column] = values[kept[i] * width + column];
  }
}

template <class T>
void KeepRows(std::span<const uint32_t> kept, Buffer<T>& values) {
  if (values.empty()) return;
  KeepRows(kept, values.data());
  values.resize(kept.size());
}

void KeepBags(std::span<const uint32_t> kept, FieldIds& ids) {
  if (ids.offsets.empty()) return KeepRows(kept, ids.positions);
  std::vector<uint32_t> items;
  Buffer<uint32_t> offsets = {0};
  for (const uint32_t example : kept) {
    for (uint32_t at = ids.offsets[example]; at < ids.offsets[example + 1]; ++at)
      items.push_back(at);
    offsets.push_back(static_cast<uint32_t>(items.size()));
  }
  KeepRows(items, ids.positions);
  KeepRows(items, ids.factors);
  ids.offsets = std::move(offsets);
}

}  // namespace

HoldOutRule HoldOutRule::For(uint64_t records, const Schema& schema,
                             std::span<const Record> sample) {
  HoldOutRule rule{.by_features = RepeatsAreCopies(schema, sample, records),
                   .share = UsualShare(records, schema.WindowRecords())};
  if (schema.time) HoldOutLatest(schema, sample, rule);
  return rule;
}

std::vector<bool> HoldOutRule::Choose(const Batch& batch, std::span<const Schema::Field> fields,
                                      std::span<const uint64_t> numbers, uint64_t seed) const {
  const std::vector<uint64_t> hashes =
      by_features ? HashFeatures(batch, fields) : std::vector<uint64_t>();
  const Random random(seed, Purpose::kHoldOut);
  std::vector<bool> chosen(batch.examples);
  for (size_t i = 0; i < chosen.size(); ++i) {
    const uint64_t draw = random.At(by_features ? hashes[i] : numbers[i]);
    chosen[i] = static_cast<double>(draw >> 11) * 0x1p-53 < share &&
                (from_time == kNoTime || batch.times[i] >= from_time);
  }
  return chosen;
}

Json HoldOutRule::ToJson() const {
  Json json = {{"by_features", by_features}, {"share", share}};
  if (from_time != kNoTime) json["from_time"] = from_time;
  return json;
}

HoldOutRule HoldOutRule::FromJson(const Json& json) {
  return {.by_features = json.at("by_features"),
          .share = json.at("share"),
          .from_time = json.value("from_time", kNoTime)};
}

void DropExamples(const std::vector<bool>& dropped, std::span<const Schema::Field> fields,
                  Batch& batch) {
  std::vector<uint32_t> kept;
  for (uint32_t i = 0; i < batch.examples; ++i) {
    if (!dropped[i]) kept.push_back(i);
  }
  if (kept.size() == batch.examples) return;
  batch.examples = kept.size();
  for (uint32_t& start : batch.lane_starts)
    start = static_cast<uint32_t>(std::ranges::lower_bound(kept, start) - kept.begin());
  for (MatrixBuffer* matrix : {&batch.labels, &batch.dense_features}) {
    KeepRows(kept, matrix->view().data, matrix->view().cols);
    matrix->KeepRows(kept.size());
  }
  KeepRows(kept, batch.weights);
  KeepRows(kept, batch.times);

  // For each key of each table, at first whether it is still used, and then its new position.
  std::vector<std::vector<uint32_t>> places(batch.tables.size());
  for (size_t field = 0; field < fields.size(); ++field) {
    KeepBags(kept, batch.fields[field]);
    std::vector<uint32_t>& is_used = places[fields[field].table];
    is_used.resize(batch.tables[fields[field].table].keys.size());
    for (const uint32_t position : batch.fields[field].positions) is_used[position] = 1;
  }
  for (size_t table = 0; table < places.size(); ++table) {
    kept.resize(places[table].size());
    uint32_t count = 0;
    for (uint32_t key = 0; key < kept.size(); ++key) {
      kept[count] = key;
      count += std::exchange(places[table][key], count);
    }
    kept.resize(count);
    KeepRows(kept, batch.tables[table].keys);
    KeepRows(kept, batch.tables[table].names);
  }
  for (size_t field = 0; field < fields.size(); ++field) {
    const std::vector<uint32_t>& moved = places[fields[field].table];
    for (uint32_t& position : batch.fields[field].positions) position = moved[position];
  }
}

}  // namespace rowmill::data
