// Makes the keys under which ids, and combinations of ids, are counted.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/hash.h"
#include "data/batch/batch.h"
#include "data/schema/schema.h"

namespace rowmill::data {

// A combination's key starts as its set's number. For each of its ids in turn, that is multiplied
// by kCountKeyFactor, and the id's code is added, modulo 2^64. An export holds the codes, so that
// whatever can multiply and add can find the keys.
inline constexpr uint64_t kCountKeyFactor = 0x9e3779b97f4a7c15;
constexpr uint64_t CountCodeOf(table::Key id) { return Mix(id); }

class CountKeys {
 public:
  explicit CountKeys(const Schema& schema);

  // Gives a batch that has the rest its `counted`, and their table's keys after those of the other
  // tables. It does nothing for a schema without counted sets.
  void AddTo(Batch& batch) const;

  // Appends to `keys` the distinct ones of one set, for these fields with the `tables` of a batch.
  void Append(size_t set, std::span<const FieldIds> fields, std::span<const table::KeyList> tables,
              Buffer<table::Key>& keys, CountedIds& out) const;

 private:
  struct Set {
    uint64_t number = 0;
    std::vector<size_t> fields;
  };

  std::vector<Schema::Field> fields_;
  std::vector<Set> sets_;
};

}  // namespace rowmill::data
