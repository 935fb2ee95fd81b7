// Enforces a process's memory limit.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "table/spill/memory_policy.h"
#include "table/table.h"

namespace rowmill::table {

// Keeps a process within its policy, by what the kernel says that it uses. One thread at a time.
class MemoryGuard {
 public:
  explicit MemoryGuard(const MemoryPolicy& policy = {});

  // For Table::Attach. Null if nothing may be spilled.
  const std::shared_ptr<DiskTier>& disk() const { return disk_; }
  // How far the tables may grow between two calls of EnforceLimit.
  uint64_t slack() const { return limit_ / 128; }
  // How far they could grow in all, when it last looked. Rows that may be spilled have no bound.
  uint64_t room() const { return room_; }

  // For after each step, and cheap unless the tables have grown. If memory is short, spills the
  // coldest rows. If it cannot, returns the limit that has been reached, and
  // otherwise 0. Also ends the tracking of changes once a delta would not be worth it.
  uint64_t EnforceLimit(std::span<Table* const> tables, ThreadPool& pool = ThreadPool::InPlace());

  // The same while saved rows are being loaded, but throws an Error at the limit. If nothing may be
  // spilled it does not look at the tables, and any thread may call it.
  void RequireRoom(std::span<Table* const> tables);

  // The message for such a limit.
  static std::string Advice(uint64_t limit);

 private:
  void ReviewChanges(std::span<Table* const> tables) const;
  void Spill(std::span<Table* const> tables, uint64_t table_bytes, ThreadPool& pool);
  // Sets room_ and reached_.
  void Measure();

  std::optional<uint64_t> container_limit_;
  uint64_t limit_;
  std::shared_ptr<DiskTier> disk_;
  uint64_t bytes_at_check_ = 0;
  double checked_at_ = 0;
  uint64_t room_ = UINT64_MAX;
  uint64_t reached_ = 0;
  bool has_warned_ = false;
};

}  // namespace rowmill::table
