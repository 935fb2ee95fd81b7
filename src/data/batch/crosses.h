// Makes the ids of crossed columns.
#pragma once

#include <cstddef>
#include <span>

#include "data/batch/batch.h"
#include "data/schema/schema.h"
#include "data/source/record.h"

namespace rowmill::data {

// Fills the crossed field number `index` of `fields`, and its table, from the fields of its parts.
// Where parts are lists it holds every combination, with the product of their factors.
void EncodeCross(const Schema& schema, std::span<const Schema::Field> fields, size_t index,
                 std::span<const Record> records, Batch& batch);

}  // namespace rowmill::data
