// The RocksDB environment for spilled rows.
#pragma once

#include <rocksdb/env.h>

#include <memory>

namespace rowmill::table {

// The local file system, for a database that need not survive a crash: nothing is ever synced. A
// file that is soon compacted away then never has to reach the device.
std::unique_ptr<rocksdb::Env> NewScratchEnv();

}  // namespace rowmill::table
