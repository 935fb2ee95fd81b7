#include "table/spill/log_index.h"

#include <cstring>

#include "base/error.h"
#include "base/math.h"

namespace rowmill::table {

LogIndex::LogIndex(DiskTier& tier, size_t capacity, int common_bits)
    : tier_(tier),
      line_count_(DivideUp(std::max<size_t>(capacity, 1), kMostPerLine)),
      common_bits_(common_bits),
      memory_(line_count_ * sizeof(Line)) {}

LogIndex::LogIndex(const LogIndex& other)
    : LogIndex(other.tier_, other.capacity(), other.common_bits_) {
  const std::span bytes(memory_.as<char>(), line_count_ * sizeof(Line));
  if (other.on_disk_) {
    other.on_disk_->Read(0, bytes);
  } else {
    std::memcpy(bytes.data(), other.memory_.as<char>(), bytes.size());
  }
}

void LogIndex::Settle() {
  on_disk_.reset();
  const size_t bytes = line_count_ * sizeof(Line);
  if (tier_.TakeIndexMemory(bytes)) {
    charged_ = bytes;
    return;
  }
  try {
    on_disk_.emplace(tier_).Append({memory_.as<char>(), bytes});
  } catch (const Error&) {
    on_disk_.reset();
    throw;
  }
  memory_ = Region();
}

void LogIndex::Store(size_t line, const Line& contents) {
  if (on_disk_ && on_disk_->is_frozen()) {
    memory_ = LogIndex(*this).memory_;
    Settle();
  }
  if (on_disk_) {
    on_disk_->Overwrite(line * sizeof(Line),
                        {reinterpret_cast<const char*>(&contents), sizeof contents});
  } else {
    memory_.as<Line>()[line] = contents;
  }
}

void LogIndex::Insert(uint64_t hash, uint32_t offset) {
  for (size_t at = HomeOf(hash);; at = After(at)) {
    Line line = Load(at);
    if (const uint32_t free = line.Matches(0); free != 0) {
      const auto entry = static_cast<size_t>(std::countr_zero(free));
      line.tags[entry] = TagOf(hash);
      line.offsets[entry] = offset;
      return Store(at, line);
    }
    ++line.passed;
    Store(at, line);
  }
}

void LogIndex::Erase(uint64_t hash, uint32_t offset) {
  for (size_t at = HomeOf(hash);; at = After(at)) {
    Line line = Load(at);
    for (uint32_t bits = line.Matches(TagOf(hash)); bits != 0; bits &= bits - 1) {
      const auto entry = static_cast<size_t>(std::countr_zero(bits));
      if (line.offsets[entry] != offset) continue;
      line.tags[entry] = 0;
      return Store(at, line);
    }
    ROWMILL_CHECK(line.passed != 0);
    --line.passed;
    Store(at, line);
  }
}

}  // namespace rowmill::table
