// Has the kernel find the pages of growing tables before a step needs them.
#pragma once

#include <cstdint>
#include <span>

#include "base/thread_pool.h"
#include "table/table.h"

namespace rowmill::table {

// The first touch of a huge page takes up to 2 ms, which on many cores is as long as ten steps. All
// threads would wait for it, so a background job touches the pages that the next steps will fill.
class PagesAhead {
 public:
  static constexpr uint64_t kStepsBetweenLooks = 32;

  // For after every so many steps, while nothing else uses the tables.
  void Look(std::span<Table* const> tables, ThreadPool& pool);

 private:
  ThreadPool::Job job_;
};

}  // namespace rowmill::table
