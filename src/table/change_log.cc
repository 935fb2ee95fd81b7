#include "table/change_log.h"

#include <utility>

#include "kernels/sparse/rows.h"

namespace rowmill::table {

void ChangeLog::NoteChanging(std::span<const Key> keys, const uint32_t* rows,
                             const RowFormat& format, ConstMatrix table) {
  for (size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] != kernels::kNoRow && changed_.Insert(rows[i]))
      NoteReplacing(keys[i], format, table[rows[i]]);
  }
}

void ChangeLog::NoteMade(std::span<const Key> keys, size_t first_row) {
  for (const Key key : keys) {
    changed_.Insert(first_row++);
    Append(key);
  }
}

void ChangeLog::NoteReplacing(Key key, const RowFormat& format, const float* row) {
  if (format.is_narrow()) {
    widened_.resize(format.width);
    kernels::Widen(format.type, {row, 1, format.stride}, nullptr,
                   {widened_.data(), 1, format.width});
    row = widened_.data();
  }
  replaced_digest_ += RowDigest(since_.table, key, {row, format.width});
  Append(key);
}

void ChangeLog::Renumber(const Removal& removal) {
  std::exchange(changed_, {}).ForEach([&](size_t row) {
    if (!removal.takes(row)) changed_.Insert(removal.NewNumber(row));
  });
}

void ChangeLog::Append(Key key) {
  keys_.Reserve((size_ + 1) * sizeof(Key));
  keys_.as<Key>()[size_++] = key;
}

}  // namespace rowmill::table
