// Draws records from all over a stream.
#pragma once

#include <cstddef>

#include "data/source/record.h"

namespace rowmill::data {

// Reads to the end, and returns up to `most` of the records in random order. Any record is as
// likely as any other, and the same stream always gives the same ones.
RecordList DrawFrom(RecordStream& stream, size_t most);

}  // namespace rowmill::data
