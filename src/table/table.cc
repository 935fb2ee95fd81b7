#include "table/table.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "kernels/rows.h"
#include "kernels/update.h"
#include "table/deduplicator.h"

namespace rowmill {
namespace {

constexpr size_t kBlock = 512;

// Calls visit(indices) with the places in `rows` that hold kNoRow, at most kBlock at a time.
// Collecting them first spares a branch that could not be predicted.
template <class Visit>
void ForEachAbsent(std::span<const uint32_t> rows, const Visit& visit) {
  std::array<uint32_t, kBlock> absent;
  for (size_t first = 0; first < rows.size(); first += kBlock) {
    size_t count = 0;
    for (size_t i = first; i < std::min(first + kBlock, rows.size()); ++i) {
      absent[count] = static_cast<uint32_t>(i);
      count += rows[i] == kernels::kNoRow ? 1 : 0;
    }
    if (count != 0) visit(std::span<const uint32_t>(absent.data(), count));
  }
}

}  // namespace

Table::Table(TableSpec spec)
    : spec_(std::move(spec)),
      stride_(spec_.width + spec_.state_width()),
      rows_(stride_ * sizeof(float)) {}

void Table::Pull(std::span<const Key> keys, const uint32_t* rows, Absent absent, Matrix out) const {
  kernels::Gather(weights(), rows, out);
  if (absent == Absent::kZero || spec_.initializer.random_width == 0) return;
  ForEachAbsent({rows, keys.size()}, [&](std::span<const uint32_t> indices) {
    for (const uint32_t i : indices) spec_.initializer.Fill(keys[i], {out[i], spec_.width});
  });
}

void Table::MakeRows(const KeyList& list, uint32_t* rows, const Initializer& initializer) {
  ForEachAbsent({rows, list.keys.size()}, [&](std::span<const uint32_t> indices) {
    std::array<Key, kBlock> keys;
    for (size_t n = 0; n < indices.size(); ++n) keys[n] = list.keys[indices[n]];
    const size_t first = size();
    const Matrix made = AppendKeys({keys.data(), indices.size()});
    for (size_t n = 0; n < indices.size(); ++n) {
      rows[indices[n]] = static_cast<uint32_t>(first + n);
      const std::span<float> row(made[n], spec_.width);
      initializer.Fill(keys[n], row);
      spec_.optimizer.InitialState(row, made[n] + spec_.width);
      AppendName(list, indices[n]);
    }
  });
}

void Table::Push(const KeyList& list, uint32_t* rows, ConstMatrix gradients, uint64_t step) {
  MakeRows(list, rows, spec_.initializer);
  kernels::Apply(spec_.optimizer.At(step, spec_.width), gradients, rows, all_rows());
}

void Table::Restore(const KeyList& list, ConstMatrix weights, ConstMatrix state) {
  const Matrix made = AppendKeys(list.keys);
  for (size_t i = 0; i < made.rows; ++i) {
    float* row_state = std::copy_n(weights[i], spec_.width, made[i]);
    if (state.cols == 0) {
      spec_.optimizer.InitialState({made[i], spec_.width}, row_state);
    } else {
      std::copy_n(state[i], state.cols, row_state);
    }
    AppendName(list, i);
  }
}

void Table::Assign(const KeyList& list, ConstMatrix weights, ConstMatrix state) {
  constexpr size_t kPiece = 8192;
  // FTRL rebuilds each weight from its state, and would forget the one that is assigned.
  const bool resets_state = state.cols == 0 && spec_.optimizer.rule == kernels::Rule::kFtrl;
  Deduplicator deduplicator;
  KeyList distinct;
  Buffer<uint32_t> positions(kPiece);
  Buffer<uint32_t> rows(kPiece);
  for (size_t first = 0; first < list.keys.size(); first += kPiece) {
    const size_t count = std::min(kPiece, list.keys.size() - first);
    deduplicator.Run({&list.keys[first], count}, positions.data(), distinct.keys);
    distinct.names.resize(list.names.empty() ? 0 : distinct.keys.size());
    for (size_t i = 0; i < distinct.names.size(); ++i)
      distinct.names[i] = list.names[first + deduplicator.occurrences()[i]];
    Find(distinct.keys, rows.data());
    MakeRows(distinct, rows.data(), weights.cols == 0 ? spec_.initializer : Initializer());
    for (size_t i = 0; i < count; ++i) {
      float* row = all_rows()[rows[positions[i]]];
      std::copy_n(weights[first + i], weights.cols, row);
      std::copy_n(state[first + i], state.cols, row + spec_.width);
      if (resets_state) spec_.optimizer.InitialState({row, spec_.width}, row + spec_.width);
    }
  }
}

void Table::Respecify(TableSpec spec) {
  ROWMILL_CHECK(spec.width == spec_.width);
  if (spec.optimizer.rule != spec_.optimizer.rule) {
    constexpr size_t kRowsBetweenReleases = 1 << 16;
    const size_t stride = spec.width + spec.state_width();
    Region rows(std::max<size_t>(size(), 1) * stride * sizeof(float));
    for (size_t i = 0; i < size(); ++i) {
      float* row = rows.as<float>() + i * stride;
      std::copy_n(all_rows()[i], spec.width, row);
      spec.optimizer.InitialState({row, spec.width}, row + spec.width);
      if (i % kRowsBetweenReleases == 0) rows_.Release(i * stride_ * sizeof(float));
    }
    rows_ = std::move(rows);
    stride_ = stride;
  }
  spec_ = std::move(spec);
}

void Table::Reserve(size_t rows) {
  if (rows > kMaxRows) {
    throw Error("table '{}' is full: one process holds at most {} of its rows", spec_.name,
                kMaxRows);
  }
  index_.Reserve(rows);
  rows_.Reserve(rows * stride_ * sizeof(float));
}

Matrix Table::AppendKeys(std::span<const Key> keys) {
  const size_t first = size();
  Reserve(first + keys.size());
  index_.Append(keys);
  return all_rows().Rows(first, keys.size());
}

void Table::AppendName(const KeyList& list, size_t i) {
  const std::string_view name = list.names.empty() ? std::string_view() : list.names[i];
  names_.Reserve(name_bytes_ + name.size() + 1);
  std::ranges::copy(name, names_.as<char>() + name_bytes_);
  name_bytes_ += name.size() + 1;  // Fresh memory is zero.
}

}  // namespace rowmill
