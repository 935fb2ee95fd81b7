#include "data/batch/count_keys.h"

#include <algorithm>

#include "table/keys/deduplicator.h"

namespace rowmill::data {

CountKeys::CountKeys(const Schema& schema) : fields_(schema.Fields()) {
  for (const CountedSet& set : schema.counted) {
    sets_.push_back({.number = set.number});
    for (const size_t column : set.columns) sets_.back().fields.push_back(schema.FieldOf(column));
  }
}

void CountKeys::AddTo(Batch& batch) const {
  batch.counted.resize(sets_.size());
  if (sets_.empty()) return;
  Buffer<table::Key>& keys = batch.tables.emplace_back().keys;
  keys.reserve(batch.examples * sets_.size());
  for (size_t set = 0; set < sets_.size(); ++set)
    Append(set, batch.fields, batch.tables, keys, batch.counted[set]);
}

void CountKeys::Append(size_t set, std::span<const FieldIds> fields,
                       std::span<const table::KeyList> tables, Buffer<table::Key>& keys,
                       CountedIds& out) const {
  thread_local Buffer<table::Key> all;
  thread_local Buffer<uint64_t> codes;
  thread_local Buffer<table::Key> distinct;
  thread_local table::Deduplicator deduplicator;
  all.assign(fields[sets_[set].fields[0]].positions.size(), sets_[set].number);
  for (const size_t field : sets_[set].fields) {
    const Buffer<table::Key>& ids = tables[fields_[field].table].keys;
    codes.resize(ids.size());
    std::ranges::transform(ids, codes.begin(), CountCodeOf);
    const uint32_t* const positions = fields[field].positions.data();
    const uint64_t* const code = codes.data();
    table::Key* const key = all.data();
    for (size_t i = 0, end = all.size(); i < end; ++i)
      key[i] = key[i] * kCountKeyFactor + code[positions[i]];
  }
  out.positions.resize(all.size());
  deduplicator.Run(all, out.positions.data(), distinct);
  out.first_key = keys.size();
  out.keys = distinct.size();
  AppendAll(distinct, keys);
}

}  // namespace rowmill::data
