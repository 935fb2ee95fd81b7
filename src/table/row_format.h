// The memory layout of a row.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/math.h"
#include "kernels/sparse/narrow.h"
#include "table/table_spec.h"

namespace rowmill::table {

// How a row lies in memory, in words of 32 bits: its weights, its optimizer state, how many steps
// have used it if it may spill, and the low half of the last such step if it may spill or be
// evicted.
struct RowFormat {
  static constexpr uint32_t kMostUses = 8;

  explicit RowFormat(const TableSpec& spec, bool spills = false)
      : type(spec.storage.type),
        width(spec.width),
        state_at(DivideUp(kernels::StoredBytes(type, width), sizeof(float))),
        state_width(spec.state_width()),
        has_uses(spills),
        has_ages(spills || spec.storage.eviction.is_on()),
        stride(state_at + state_width + (has_uses ? 1 : 0) + (has_ages ? 1 : 0)) {}

  bool is_narrow() const { return type != kernels::RowType::kFp32; }

  uint32_t Uses(const float* row) const { return Get(row + stride - 2); }
  uint32_t LastStep(const float* row) const { return Get(row + stride - 1); }
  // These set whichever of the two a row has.
  void SetUse(float* row, uint32_t uses, uint64_t last_step) const {
    if (has_uses) Set(row + stride - 2, uses);
    if (has_ages) Set(row + stride - 1, static_cast<uint32_t>(last_step));
  }
  void NoteUse(float* row, uint64_t step) const {
    SetUse(row, has_uses ? std::min(Uses(row) + 1, kMostUses) : 0, step);
  }

  kernels::RowType type;
  size_t width;
  size_t state_at;
  size_t state_width;
  bool has_uses;
  bool has_ages;
  size_t stride;

 private:
  static uint32_t Get(const float* word) {
    uint32_t value = 0;
    std::memcpy(&value, word, sizeof value);
    return value;
  }
  static void Set(float* word, uint32_t value) { std::memcpy(word, &value, sizeof value); }
};

}  // namespace rowmill::table
