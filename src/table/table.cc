#include "table/table.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "base/thread_pool.h"
#include "kernels/rows.h"
#include "kernels/update.h"
#include "table/keys/deduplicator.h"
#include "table/late_steps.h"

namespace rowmill {
namespace {

constexpr size_t kBlock = 512;
constexpr auto kInOrder = [] {
  std::array<uint32_t, kBlock> places{};
  std::iota(places.begin(), places.end(), 0);
  return places;
}();

// Calls visit(places) with the places in `rows` that hold kNoRow, at most kBlock at a time.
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

std::string_view NameAt(const KeyList& list, size_t i) {
  return list.names.empty() ? std::string_view() : list.names[i];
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
  if (spilled_ == 0) return;
  std::vector<Key> missing;
  ForEachAbsent({rows, keys.size()}, [&](std::span<const uint32_t> places) {
    for (const uint32_t i : places) missing.push_back(keys[i]);
  });
  const size_t known = index_.size();
  disk_->Get(missing, format_.stride, [&](const RowBlock& block) {
    const size_t first = index_.size();
    std::copy_n(block.words().data, block.size() * format_.stride, AppendKeys(block.keys()).data);
    spilled_ -= block.size();
    for (size_t i = 0; i < block.size(); ++i) {
      names_.Append(block.name(i));
      if (changes_ && block.changed_in(i) == changes_->serial()) changes_->MarkChanged(first + i);
    }
  });
  if (index_.size() == known) return;
  std::vector<uint32_t> found(missing.size());
  Find(missing, found.data());
  auto next = found.begin();
  ForEachAbsent({rows, keys.size()}, [&](std::span<const uint32_t> places) {
    for (const uint32_t i : places) rows[i] = *next++;
  });
}

void Table::Prefetch(std::span<const Key> keys) {
  if (spilled_ != 0) Fetch(keys, std::vector<uint32_t>(keys.size()).data());
}

void Table::Pull(std::span<const Key> keys, const uint32_t* rows, Absent absent, Matrix out) const {
  format_.is_narrow() ? kernels::Widen(format_.type, all_rows(), rows, out)
                      : kernels::Gather(all_rows().Cols(0, spec_.width), rows, out);
  if (absent == Absent::kZero || spec_.initializer.random_width == 0) return;
  ForEachAbsent({rows, keys.size()}, [&](std::span<const uint32_t> places) {
    spec_.initializer.Fill(keys.data(), places, out.Cols(0, spec_.width));
  });
}

void Table::Push(const KeyList& list, uint32_t* rows, ConstMatrix gradients, uint64_t step,
                 ThreadPool* pool) {
  step_ = std::max(step_, step);
  if (changes_) changes_->NoteChanging(list.keys, rows, format_, all_rows());
  if (spec_.storage.min_count > 1) return AdmitAndUpdate(list, rows, gradients, step, pool);
  ForEachAbsent({rows, list.keys.size()}, [&](std::span<const uint32_t> places) {
    MakeRows(list, places, rows, spec_.initializer);
  });
  Update(list.keys, rows, gradients, step, pool);
}

void Table::AdmitAndUpdate(const KeyList& list, uint32_t* rows, ConstMatrix gradients,
                           uint64_t step, ThreadPool* pool) {
  thread_local Buffer<uint32_t> places;
  places.clear();
  ForEachAbsent({rows, list.keys.size()}, [&](std::span<const uint32_t> absent) {
    places.insert(places.end(), absent.begin(), absent.end());
  });
  const size_t absent = places.size();
  counts_.Admit(list, spec_.storage.min_count, places);
  for (size_t first = 0; first < places.size(); first += kBlock) {
    MakeRows(list, {&places[first], std::min(kBlock, places.size() - first)}, rows,
             spec_.initializer);
  }
  if (places.size() == absent) return Update(list.keys, rows, gradients, step, pool);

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
                   uint64_t step, ThreadPool* pool) {
  const kernels::Update update = spec_.optimizer.At(step, spec_.width);
  const Matrix table = all_rows();
  const auto update_some = [&](size_t first, size_t count) {
    const ConstMatrix own = gradients.Rows(first, count);
    format_.is_narrow() ? UpdateNarrow(update, keys.subspan(first, count), rows + first, own, step)
                        : kernels::Apply(update, own, rows + first, table);
    if (!format_.has_ages) return;
    for (const uint32_t row : std::span(rows + first, count)) format_.NoteUse(table[row], step_);
  };
  if (pool == nullptr) return update_some(0, keys.size());
  pool->ForEach(DivideUp(keys.size(), kKeysForAThread), [&](size_t piece) {
    const size_t first = piece * kKeysForAThread;
    update_some(first, std::min(kKeysForAThread, keys.size() - first));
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
                     const Initializer& initializer) {
  std::array<Key, kBlock> keys;
  for (size_t n = 0; n < places.size(); ++n) keys[n] = list.keys[places[n]];
  const size_t first = index_.size();
  const Matrix made = AppendKeys({keys.data(), places.size()});
  if (changes_) changes_->NoteMade({keys.data(), places.size()}, first);
  thread_local MatrixBuffer wide;
  if (format_.is_narrow()) wide.Resize(made.rows, spec_.width);
  const Matrix weights = format_.is_narrow() ? wide.view() : made.Cols(0, spec_.width);
  initializer.Fill(keys.data(), {kInOrder.data(), made.rows}, weights);
  spec_.optimizer.InitialState(weights, made.Cols(format_.state_at, format_.state_width));
  for (size_t n = 0; n < places.size(); ++n) {
    rows[places[n]] = static_cast<uint32_t>(first + n);
    format_.SetUse(made[n], 0, step_);
    names_.Append(NameAt(list, places[n]));
  }
  if (format_.is_narrow()) kernels::Narrow(format_.type, weights, nullptr, nullptr, made);
}

void Table::Restore(const KeyList& list, ConstMatrix weights, ConstMatrix state,
                    std::span<const uint32_t> last_steps) {
  if (changes_) changes_->NoteMade(list.keys, index_.size());
  const Matrix made = AppendKeys(list.keys);
  kernels::Narrow(format_.type, weights.Rows(0, made.rows), nullptr, nullptr, made);
  for (size_t i = 0; i < made.rows; ++i) {
    float* row_state = made[i] + format_.state_at;
    if (state.cols == 0) {
      spec_.optimizer.InitialState({weights[i], spec_.width}, row_state);
    } else {
      std::copy_n(state[i], state.cols, row_state);
    }
    format_.SetUse(made[i], 1, last_steps.empty() ? step_ : last_steps[i]);
    names_.Append(NameAt(list, i));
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
  for (size_t first = 0; first < list.keys.size(); first += kPiece) {
    const size_t count = std::min(kPiece, list.keys.size() - first);
    deduplicator.Run({&list.keys[first], count}, positions.data(), distinct.keys);
    distinct.names.resize(list.names.empty() ? 0 : distinct.keys.size());
    for (size_t i = 0; i < distinct.names.size(); ++i)
      distinct.names[i] = list.names[first + deduplicator.occurrences()[i]];
    Fetch(distinct.keys, rows.data());
    if (changes_) changes_->NoteChanging(distinct.keys, rows.data(), format_, all_rows());
    ForEachAbsent({rows.data(), distinct.keys.size()}, [&](std::span<const uint32_t> places) {
      MakeRows(distinct, places, rows.data(),
               weights.cols == 0 ? spec_.initializer : Initializer());
    });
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

void Table::Reserve(size_t rows) {
  if (rows > kMaxRows) {
    throw Error("table '{}' is full: one process holds at most {} of its rows in memory",
                spec_.name, kMaxRows);
  }
  index_.Reserve(rows);
  rows_.Reserve(rows * format_.stride * sizeof(float));
}

Matrix Table::AppendKeys(std::span<const Key> keys) {
  const size_t first = index_.size();
  Reserve(first + keys.size());
  index_.Append(keys);
  return all_rows().Rows(first, keys.size());
}

}  // namespace rowmill
