#pragma once

#include <span>
#include <string>

#include "base/file_system.h"
#include "store/snapshot.h"
#include "table/table.h"

namespace rowmill {

// Where a table's keys, weights, state or names are in a shard file.
std::string TensorName(const TableSpec& table, std::string_view part);

// Streams `tables`, which hold the keys of `buckets`, to a new file in `folder`, and syncs it.
// Refuses weights that are not finite. Leaves no file if it throws.
ShardInfo WriteShard(FileSystem& files, const std::string& folder, const std::string& name,
                     std::span<const Table> tables, BucketRange buckets);

}  // namespace rowmill
