// Writes a large save as several files at once. File systems take the writes to one file in turn.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "checkpoint/shard_writer.h"

namespace rowmill::checkpoint {

// How many files a whole save of these tables gets. It follows from their size alone.
size_t FilesToSave(std::span<table::Savable* const> tables);

// As a whole SaveShard, but each of `count` files has an equal run of the tables'
// rows, which are taken end to end. Leaves no file if it throws.
std::vector<WrittenShard> SaveInFiles(io::FileSystem& files,
                                      std::span<table::Savable* const> tables,
                                      std::span<const std::string> names,
                                      table::BucketRange buckets, const SaveRequest& request,
                                      uint64_t generation, size_t count, ThreadPool& pool);

}  // namespace rowmill::checkpoint
