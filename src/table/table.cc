#include "table/table.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "kernels/sparse/rows.h"
#include "kernels/sparse/update.h"
#include "table/keys/deduplicator.h"
#include "table/late_steps.h"

namespace rowmill::table {
namespace {

constexpr size_t kBlock = 512;
constexpr auto kInOrder = [] {
  std::array<uint32_t, kBlock> places{};
  std::iota(places.begin(), places.end(), 0);
  return places;
}();

// The places in `rows` that hold kNoRow, found without a branch that could not be predicted.
void ListAbsent(std::span<const uint32_t> rows, Buffer<uint32_t>& places) {
  places.resize(rows.size());
  size_t count = 0;
  uint32_t* const out = places.data();
  for (uint32_t i = 0; i < rows.size(); ++i) {
    out[count] = i;
    count += rows[i] == kernels::kNoRow ? 1 : 0;
  }
  places.resize(count);
}

}  // namespace

Table::Table(TableSpec spec)
    : spec_(std::move(spec)), format_(spec_), rows_(format_.stride * sizeof(float)) {}

size_t Table::bytes() const {
  return index_.size() * format_.stride * sizeof(float) + index_.bytes() + names_.bytes() +
         counts_.bytes() + (changes_ ? changes_->bytes() : 0);
}

void Table::Fetch(std::span<const Key> keys, uint32_t* rows) {
  Find(keys, rows);
  if (spilled() == 0) return;
  Buffer<uint32_t> places;
  ListAbsent({rows, keys.size()}, places);
  std::vector<Key> missing;
  for (const uint32_t i : places) missing.push_back(keys[i]);
  const size_t known = index_.size();
  disk_->Take(missing, [&](const RowBlock& block) {
    const size_t first = index_.size();
    std::copy_n(block.words().data, block.size() * format_.stride, AppendKeys(block.keys()).data);
    for (size_t i = 0; i < block.size(); ++i) {
      names_.Append(block.name(i));
      if (changes_ && block.changed_in(i) == changes_->serial()) changes_->MarkChanged(first + i);
    }
  });
  if (index_.size() == known) return;
  std::vector<uint32_t> found(missing.size());
  Find(missing, found.data());
  for (size_t i = 0; i < places.size(); ++i) rows[places[i]] = found[i];
}

void Table::Prefetch(std::span<const Key> keys) {
  if (spilled() != 0) Fetch(keys, std::vector<uint32_t>(keys.size()).data());
}

void Table::Pull(std::span<const Key> keys, const uint32_t* rows, Absent absent, Matrix out) const {
  format_.is_narrow() ? kernels::Widen(format_.type, all_rows(), rows, out)
                      : kernels::Gather(all_rows().Cols(0, spec_.width), rows, out);
  if (absent == Absent::kZero || spec_.initializer.random_width == 0) return;
  thread_local Buffer<uint32_t> places;
  ListAbsent({rows, keys.size()}, places);
  spec_.initializer.Fill(keys.data(), places, out.Cols(0, spec_.width));
}

void Table::Read(std::span<const Key> keys, Matrix out) {
  Buffer<uint32_t> rows(keys.size());
  Fetch(keys, rows.data());
  out.cols == spec_.width ? Pull(keys, rows.data(), Absent::kInitial, out)
                          : kernels::Gather(all_rows().Cols(0, out.cols), rows.data(), out);
}

void Table::Push(const KeyList& list, uint32_t* rows, ConstMatrix gradients, uint64_t step,
                 ThreadPool& pool) {
  step_ = std::max(step_, step);
  if (changes_) changes_->NoteChanging(list.keys, rows, format_, all_rows());
  thread_local Buffer<uint32_t> places;
  ListAbsent({rows, list.keys.size()}, places);
  const size_t absent = places.size();
  if (spec_.storage.min_count > 1) counts_.Admit(list, spec_.storage.min_count, places);
  MakeRows(list, places, rows, spec_.initializer, pool);
  places.size() == absent ? Update(list.keys, rows, gradients, step, pool)
                          : UpdateAdmitted(list, rows, gradients, step, pool);
}

void Table::UpdateAdmitted(const KeyList& list, const uint32_t* rows, ConstMatrix gradients,
                           uint64_t step, ThreadPool& pool) {
  thread_local Buffer<uint32_t> places;
  thread_local Buffer<Key> kept_keys;
  thread_local Buffer<uint32_t> kept_rows;
  thread_local MatrixBuffer kept_gradients;
  for (Buffer<uint32_t>* buffer : {&places, &kept_rows}) buffer->resize(list.keys.size());
  kept_keys.resize(list.keys.size());
  size_t kept = 0;
  for (uint32_t i = 0; i < list.keys.size(); ++i) {
    places[kept] = i;
    kept_keys[kept] = list.keys[i];
    kept_rows[kept] = rows[i];
    kept += rows[i] != kernels::kNoRow ? 1 : 0;
  }
  kept_gradients.Resize(kept, spec_.width);
  kernels::Pool(gradients, {places.data()}, kept_gradients.view());
  Update({kept_keys.data(), kept}, kept_rows.data(), kept_gradients.view(), step, pool);
}

void Table::Update(std::span<const Key> keys, const uint32_t* rows, ConstMatrix gradients,
                   uint64_t step, ThreadPool& pool) {
  const kernels::Update update = spec_.optimizer.At(step, spec_.width);
  const Matrix table = all_rows();
  pool.ForEachRange(
      "update rows", keys.size(), keys_for_a_thread(), [&](size_t first, size_t count) {
        const ConstMatrix own = gradients.Rows(first, count);
        format_.is_narrow()
            ? UpdateNarrow(update, keys.subspan(first, count), rows + first, own, step)
            : kernels::Apply(update, own, rows + first, table);
        if (!format_.has_ages) return;
        for (const uint32_t row : std::span(rows + first, count))
          format_.NoteUse(table[row], step_);
      });
}

// A few rows at a time are widened, stepped as any others are, and rounded back.
void Table::UpdateNarrow(const kernels::Update& update, std::span<const Key> keys,
                         const uint32_t* rows, ConstMatrix gradients, uint64_t step) {
  constexpr size_t kFloatsInCache = 6144;
  const size_t width = spec_.width;
  const size_t state_width = format_.state_width;
  const size_t piece = std::clamp<size_t>(kFloatsInCache / (width + state_width), 1, kBlock);
  thread_local MatrixBuffer buffer;
  buffer.Resize(piece, width + state_width);
  std::array<uint32_t, kBlock> seeds;
  const Random random(spec_.initializer.seed, Purpose::kRounding, step);
  const Matrix table = all_rows();
  const Matrix state = table.Cols(format_.state_at, state_width);
  for (size_t first = 0; first < keys.size(); first += piece) {
    const Matrix wide = buffer.view().Rows(0, std::min(piece, keys.size() - first));
    kernels::Widen(format_.type, table, rows + first, wide.Cols(0, width));
    kernels::Pool(state, {rows + first}, wide.Cols(width, state_width));
    kernels::Apply(update, gradients.Rows(first, wide.rows), kInOrder.data(), wide);
    for (size_t i = 0; i < wide.rows; ++i)
      seeds[i] = static_cast<uint32_t>(random.At(keys[first + i]));
    kernels::Narrow(format_.type, wide.Cols(0, width), seeds.data(), rows + first, table);
    kernels::Narrow(kernels::RowType::kFp32, wide.Cols(width, state_width), nullptr, rows + first,
                    state);
  }
}

void Table::MergeLateSteps(std::span<const Key> keys, const uint32_t* rows, ConstMatrix seen,
                           Matrix gradients, uint64_t step) {
  const kernels::Update update = spec_.optimizer.At(step, spec_.width);
  if (!MindsLateSteps(update)) return;
  if (changes_) changes_->NoteChanging(keys, rows, format_, all_rows());
  thread_local MatrixBuffer current;
  current.Resize(keys.size(), spec_.width);
  Pull(keys, rows, Absent::kZero, current.view());
  const Random random(spec_.initializer.seed, Purpose::kRounding, step, 1);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (rows[i] == kernels::kNoRow ||
        !TakeBackLateSteps(update, seen[i], {current.view()[i], spec_.width},
                           all_rows()[rows[i]] + format_.state_at, gradients[i])) {
      continue;
    }
    const auto seed = static_cast<uint32_t>(random.At(keys[i]));
    kernels::Narrow(format_.type, current.view().Rows(i, 1), &seed, rows + i, all_rows());
  }
}

void Table::MakeRows(const KeyList& list, std::span<const uint32_t> places, uint32_t* rows,
                     const Initializer& initializer, ThreadPool& pool) {
  if (places.empty()) return;
  Reserve(index_.size() + places.size(), pool);
  const size_t first_row = index_.Extend(places.size(), pool);
  // The rows from `first` on, counted among the new ones.
  const auto make = [&](size_t first, size_t count, bool is_shared) {
    std::array<Key, kBlock> keys;
    for (size_t n = 0; n < count; ++n) keys[n] = list.keys[places[first + n]];
    index_.Insert({keys.data(), count}, first_row + first, is_shared);
    const Matrix made = all_rows().Rows(first_row + first, count);
    thread_local MatrixBuffer wide;
    if (format_.is_narrow()) wide.Resize(count, spec_.width);
    const Matrix weights = format_.is_narrow() ? wide.view() : made.Cols(0, spec_.width);
    initializer.Fill(keys.data(), {kInOrder.data(), count}, weights);
    spec_.optimizer.InitialState(weights, made.Cols(format_.state_at, format_.state_width));
    for (size_t n = 0; n < count; ++n) {
      rows[places[first + n]] = static_cast<uint32_t>(first_row + first + n);
      format_.SetUse(made[n], 0, step_);
    }
    if (format_.is_narrow()) kernels::Narrow(format_.type, weights, nullptr, nullptr, made);
  };
  pool.ForEachRange("make rows", places.size(), keys_for_a_thread(),
                    [&](size_t first, size_t count) {
                      for (const size_t end = first + count; first < end; first += kBlock)
                        make(first, std::min(kBlock, end - first), count != places.size());
                    });
  for (size_t n = 0; n < places.size(); ++n) {
    names_.Append(list.IdAt(places[n]).name);
    if (changes_) changes_->NoteMade({&list.keys[places[n]], 1}, first_row + n);
  }
}

void Table::Restore(const KeyList& list, ConstMatrix weights, ConstMatrix state,
                    std::span<const uint32_t> last_steps) {
  if (changes_) changes_->NoteMade(list.keys, index_.size());
  SetRestored(weights, state, last_steps, AppendKeys(list.keys));
  for (size_t i = 0; i < list.keys.size(); ++i) names_.Append(list.IdAt(i).name);
}

void Table::RestoreParts(std::span<const size_t> rows, ThreadPool& pool,
                         FunctionRef<void(size_t, RowVisitor)> read) {
  std::vector<size_t> starts(rows.size() + 1);
  std::partial_sum(rows.begin(), rows.end(), starts.begin() + 1);
  Reserve(starts.back());
  index_.Extend(starts.back(), pool);
  std::vector<std::string> names(rows.size());  // Each ends in a zero byte.
  pool.ForEach("load rows", rows.size(), [&](size_t part) {
    size_t next = starts[part];
    read(part, [&](const RowPiece& piece) {
      ROWMILL_CHECK(next + piece.count <= starts[part + 1]);
      index_.Insert(piece.list.keys, next, /*is_shared=*/true);
      SetRestored(piece.weights, piece.state, piece.last_steps, all_rows().Rows(next, piece.count));
      for (size_t i = 0; i < piece.count; ++i) (names[part] += piece.list.IdAt(i).name) += '\0';
      next += piece.count;
    });
  });
  for (const std::string& text : names) {
    for (size_t at = 0; at < text.size();) {
      const std::string_view name = &text[at];
      names_.Append(name);
      at += name.size() + 1;
    }
  }
}

void Table::SetRestored(ConstMatrix weights, ConstMatrix state,
                        std::span<const uint32_t> last_steps, Matrix made) const {
  kernels::Narrow(format_.type, weights.Rows(0, made.rows), nullptr, nullptr, made);
  for (size_t i = 0; i < made.rows; ++i) {
    float* row_state = made[i] + format_.state_at;
    if (state.cols == 0) {
      spec_.optimizer.InitialState({weights[i], spec_.width}, row_state);
    } else {
      std::copy_n(state[i], state.cols, row_state);
    }
    format_.SetUse(made[i], 1, last_steps.empty() ? step_ : last_steps[i]);
  }
}

void Table::Assign(const KeyList& list, ConstMatrix weights, ConstMatrix state,
                   std::span<const uint32_t> last_steps) {
  constexpr size_t kPiece = 8192;
  // FTRL rebuilds each weight from its state, and would forget the one that is assigned.
  const bool resets_state =
      weights.cols != 0 && state.cols == 0 && spec_.optimizer.rule == kernels::Rule::kFtrl;
  Deduplicator deduplicator;
  KeyList distinct;
  Buffer<uint32_t> positions(kPiece);
  Buffer<uint32_t> rows(kPiece);
  Buffer<uint32_t> places;
  for (size_t first = 0; first < list.keys.size(); first += kPiece) {
    const size_t count = std::min(kPiece, list.keys.size() - first);
    deduplicator.Run({&list.keys[first], count},
                     std::span(list.names).subspan(list.names.empty() ? 0 : first),
                     positions.data(), distinct);
    Fetch(distinct.keys, rows.data());
    if (changes_) changes_->NoteChanging(distinct.keys, rows.data(), format_, all_rows());
    ListAbsent({rows.data(), distinct.keys.size()}, places);
    MakeRows(distinct, places, rows.data(), weights.cols == 0 ? spec_.initializer : Initializer(),
             ThreadPool::InPlace());
    for (size_t i = 0; i < count; ++i) {
      float* row = all_rows()[positions[i] = rows[positions[i]]];
      float* row_state = row + format_.state_at;
      std::copy_n(state[first + i], state.cols, row_state);
      if (resets_state) spec_.optimizer.InitialState({weights[first + i], spec_.width}, row_state);
      format_.SetUse(row, 1, last_steps.empty() ? step_ : last_steps[first + i]);
    }
    if (weights.cols != 0)
      kernels::Narrow(format_.type, weights.Rows(first, count), nullptr, positions.data(),
                      all_rows());
  }
}

void Table::Reserve(size_t rows, ThreadPool& pool) {
  if (rows > kMaxRows) {
    throw Error("table '{}' is full: one process holds at most {} of its rows in memory",
                spec_.name, kMaxRows);
  }
  index_.Reserve(rows, pool);
  rows_.Reserve(rows * format_.stride * sizeof(float));
}

std::array<std::span<char>, 3> Table::MakeRoomAhead() {
  const size_t rows = index_.size();
  const size_t before = std::exchange(rows_at_last_look_, rows).value_or(rows);
  const size_t more = 2 * (rows - std::min(before, rows));
  const size_t row_bytes = format_.stride * sizeof(float);
  return {rows_.ReserveAhead(rows * row_bytes, (rows + more) * row_bytes),
          names_.ReserveAhead(more), index_.ReserveAhead(more)};
}

Matrix Table::AppendKeys(std::span<const Key> keys) {
  const size_t first = index_.size();
  Reserve(first + keys.size());
  index_.Append(keys);
  return all_rows().Rows(first, keys.size());
}

}  // namespace rowmill::table
