#include "table/spill/memory_guard.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/os/clock.h"
#include "base/os/machine.h"
#include "base/text.h"

namespace rowmill::table {
namespace {

// What is left of a container or a machine for the save, and for the step before it.
uint64_t WithMargin(uint64_t bytes) { return bytes - bytes / 10; }

uint64_t BytesOf(std::span<Table* const> tables) {
  uint64_t bytes = 0;
  for (const Table* table : tables) bytes += table->bytes();
  return bytes;
}

}  // namespace

MemoryGuard::MemoryGuard(const MemoryPolicy& policy) {
  uint64_t most = MachineMemoryBytes();
  if (const auto container = ContainerMemory(); container && container->limit < most)
    container_limit_ = most = container->limit;
  // The page cache needs its part, if rows are to be read from it.
  const uint64_t usual = policy.spill.empty() ? WithMargin(most) : most / 4 * 3;
  limit_ = policy.limit == 0 ? usual : std::min(policy.limit, WithMargin(most));
  if (policy.spill.empty()) return;
  if (constexpr uint64_t kRoomy = uint64_t{1} << 30; limit_ < kRoomy) AvoidHugePages();
  disk_ = std::make_shared<DiskTier>(policy.spill, limit_ / 4);
}

uint64_t MemoryGuard::EnforceLimit(std::span<Table* const> tables, ThreadPool& pool) {
  constexpr double kSecondsBetweenChecks = 0.25;
  const uint64_t bytes = BytesOf(tables);
  if (reached_ == 0 && bytes < bytes_at_check_ + slack() &&
      Now() < checked_at_ + kSecondsBetweenChecks) {
    return 0;
  }
  ReviewChanges(tables);
  if (disk_ != nullptr) {
    Spill(tables, bytes, pool);
  } else {
    Measure();
  }
  bytes_at_check_ = BytesOf(tables);
  checked_at_ = Now();
  return reached_;
}

void MemoryGuard::RequireRoom(std::span<Table* const> tables) {
  if (disk_ != nullptr) {
    EnforceLimit(tables);
    return;
  }
  if (ResidentBytes() > limit_) throw Error("{}", Advice(limit_));
}

void MemoryGuard::ReviewChanges(std::span<Table* const> tables) const {
  uint64_t changed = 0;
  uint64_t rows = 0;
  for (const Table* table : tables) {
    const std::optional<Savable::Tracking> tracking = table->tracking();
    if (!tracking) continue;
    changed += tracking->changed_weights / table->spec().width;
    rows += table->size();
  }
  const uint64_t log_bytes = changed * sizeof(Key);
  // A short list does no harm, and when it ends would depend on the clock.
  constexpr uint64_t kHarmless = 1 << 20;
  // A delta needs three times the list's memory for a moment.
  if (log_bytes < kHarmless || (changed <= rows / 2 && log_bytes <= limit_ / 32)) return;
  for (Table* table : tables) table->TrackChanges(std::nullopt);
}

void MemoryGuard::Measure() {
  room_ = limit_ - std::min<uint64_t>(ResidentBytes(), limit_);
  reached_ = room_ == 0 ? limit_ : 0;
  if (reached_ != 0 || !container_limit_) return;
  // Other processes may share it.
  const auto container = ContainerMemory();
  if (!container) return;
  const uint64_t usable = WithMargin(container->limit);
  room_ = std::min(room_, usable - std::min(container->used, usable));
  if (room_ == 0) reached_ = container->limit;
}

void MemoryGuard::Spill(std::span<Table* const> tables, uint64_t table_bytes, ThreadPool& pool) {
  const uint64_t resident = ResidentBytes();
  if (resident <= limit_) return;
  const uint64_t others = resident - std::min(table_bytes, resident);
  // The indexes of spilled rows get what the rest of the process leaves, within bounds.
  const uint64_t rest = others - std::min(disk_->index_bytes(), others);
  disk_->set_index_budget(std::clamp(limit_ - std::min(rest, limit_), limit_ / 32, limit_ / 4));
  // Rows always get some room, or every one would go to the disk and back in every step.
  const uint64_t room = std::max(limit_ - std::min(others, limit_), limit_ / 8);
  if (others > limit_ + limit_ / 8 && !std::exchange(has_warned_, true)) {
    log::Warning("this process needs {} beside its rows, so it cannot stay within {}",
                 FormatBytes(others), FormatBytes(limit_));
  }
  if (table_bytes <= room) return;

  AgeCounts coldness;
  std::mutex adding;
  pool.ForEach("weigh rows", tables.size(), [&](size_t i) {
    if (!tables[i]->can_spill()) return;
    const AgeCounts own = tables[i]->WeighColdness();
    const std::lock_guard lock(adding);
    coldness += own;
  });
  // A sweep reads all the rows, so it must free a good share of them.
  const uint64_t fixed = table_bytes - std::min(coldness.total(), table_bytes);
  const uint64_t row_room = std::max(room - std::min(fixed, room), limit_ / 8);
  if (coldness.total() <= row_room) return;
  const Age least_coldness = coldness.Keeping(row_room - row_room / 5);
  pool.ForEach("spill rows", tables.size(), [&](size_t i) {
    if (tables[i]->can_spill()) tables[i]->Spill(least_coldness);
  });
  ReleaseFreeMemory();
}

std::string MemoryGuard::Advice(uint64_t limit) {
  return fmt::format(
      "the tables have reached the memory limit of {}. Add --spill DIR, raise --memory-limit, or "
      "use more --servers",
      FormatBytes(limit));
}

}  // namespace rowmill::table
