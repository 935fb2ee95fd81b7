// Which examples are kept from training to judge it.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/json_fwd.h"
#include "data/batch/batch.h"
#include "data/schema/schema.h"
#include "data/source/record.h"

namespace rowmill::data {

struct HoldOutRule {
  // Examples with the same features go to the same side, so that a copy of a held-out example is
  // not trained on. Where examples are alike by chance, as with few columns, each is drawn alone.
  bool by_features = true;
  // Of the examples from this time on, or of all.
  double share = 0;
  int64_t from_time = kNoTime;

  // One in five of a small input, and ever fewer of a larger: 34,000 of a million, 70,000 of 80
  // million. With a time column, they are the latest.
  static HoldOutRule For(uint64_t records, const Schema& schema, std::span<const Record> sample);

  // For each example of the batch. `numbers` are those of their records.
  std::vector<bool> Choose(const Batch& batch, std::span<const Schema::Field> fields,
                           std::span<const uint64_t> numbers, uint64_t seed) const;

  Json ToJson() const;
  static HoldOutRule FromJson(const Json& json);
};

// Takes examples out of a batch, and with them the keys that no other example has.
void DropExamples(const std::vector<bool>& dropped, std::span<const Schema::Field> fields,
                  Batch& batch);

}  // namespace rowmill::data
