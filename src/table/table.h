#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/memory.h"
#include "kernels/matrix.h"
#include "table/key.h"
#include "table/key_index.h"
#include "table/table_spec.h"

namespace rowmill {

// Distinct keys of one table.
struct KeyList {
  Buffer<Key> keys;
  // The text behind each key, borrowed. Empty if no key has any.
  Buffer<std::string_view> names;
};

// What a key without a row reads as.
enum class Absent { kInitial, kZero };

// Rows held in this process: weights with their optimizer state beside them, in the order in which
// they were made. Const methods may run at once; a change needs the table to itself.
class Table {
 public:
  static constexpr size_t kMaxRows = kernels::kNoRow - 1;

  explicit Table(TableSpec spec);

  const TableSpec& spec() const { return spec_; }
  size_t size() const { return index_.size(); }
  // Memory in use, names included.
  size_t bytes() const { return size() * stride_ * sizeof(float) + index_.bytes() + name_bytes_; }

  // Sets rows[i] to the row of keys[i], or to kNoRow. Pull and Push take the result, which holds
  // until the table's next change.
  void Find(std::span<const Key> keys, uint32_t* rows) const { index_.Find(keys, rows); }

  // Copies the weights of `keys` to `out`. Never changes the table.
  void Pull(std::span<const Key> keys, const uint32_t* rows, Absent absent, Matrix out) const;

  // Takes optimizer step number `step`, counted from 1, on each key's row, first making those that
  // are absent and filling in their entries in `rows`. The gradients are finite.
  void Push(const KeyList& list, uint32_t* rows, ConstMatrix gradients, uint64_t step);

  // Adds saved rows. The keys are new and distinct. If `state` has no columns, the rows get the
  // optimizer's initial state.
  void Restore(const KeyList& list, ConstMatrix weights, ConstMatrix state);
  void Reserve(size_t rows);

  // Overwrites rows, first making those that are absent. Either matrix may have no columns, and
  // then leaves that part as it is. Of a key that repeats, the last counts.
  void Assign(const KeyList& list, ConstMatrix weights, ConstMatrix state);
  // The width must stay the same. If the optimizer's rule changes, every row's state starts afresh.
  void Respecify(TableSpec spec);

  // The contents by row, for saving. `names` has each row's name, followed by a zero byte.
  ConstMatrix weights() const { return all_rows().Cols(0, spec_.width); }
  ConstMatrix state() const { return all_rows().Cols(spec_.width, stride_ - spec_.width); }
  std::string_view names() const { return {names_.as<char>(), name_bytes_}; }
  void KeysOfRows(size_t first, std::span<Key> keys) const {
    index_.KeysOfRows(static_cast<uint32_t>(first), keys);
  }

 private:
  Matrix all_rows() const { return {rows_.as<float>(), size(), stride_}; }
  // Makes the rows that are absent, and fills in their entries in `rows`.
  void MakeRows(const KeyList& list, uint32_t* rows, const Initializer& initializer);
  // Returns the new rows, which are not yet filled.
  Matrix AppendKeys(std::span<const Key> keys);
  void AppendName(const KeyList& list, size_t i);

  TableSpec spec_;
  size_t stride_;
  KeyIndex index_;
  Region rows_;
  Region names_;
  size_t name_bytes_ = 0;
};

}  // namespace rowmill
