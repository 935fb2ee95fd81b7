#include "table/dense_table.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "table/late_steps.h"

namespace rowmill::table {

DenseTable::DenseTable(TableSpec spec, BucketRange buckets) : spec_(std::move(spec)) {
  for (Key number = 0; number < spec_.dense_rows; ++number) {
    if (buckets.contains(BucketOf(number))) numbers_.push_back(number);
  }
  in_order_.resize(numbers_.size());
  std::iota(in_order_.begin(), in_order_.end(), 0);
  rows_.Resize(numbers_.size(), spec_.width + spec_.state_width());
  const Matrix first_values = rows_.view().Cols(0, spec_.width);
  spec_.initializer.Fill(numbers_.data(), in_order_, first_values);
  spec_.optimizer.InitialState(first_values, rows_.view().Cols(spec_.width, spec_.state_width()));
}

void DenseTable::Push(size_t first, ConstMatrix gradients, uint64_t step) {
  kernels::Apply(spec_.optimizer.At(step, spec_.width), gradients, in_order_.data() + first,
                 rows_.view());
}

void DenseTable::MergeLateSteps(ConstMatrix seen, Matrix gradients, uint64_t step) {
  const kernels::Update update = spec_.optimizer.At(step, spec_.width);
  for (size_t i = 0; i < numbers_.size() && MindsLateSteps(update); ++i) {
    float* row = rows_.view()[i];
    TakeBackLateSteps(update, seen[i], {row, spec_.width}, row + spec_.width, gradients[i]);
  }
}

void DenseTable::Restore(const RowPiece& saved) {
  for (size_t i = 0; i < saved.count; ++i) {
    const auto number = std::ranges::lower_bound(numbers_, saved.list.keys[i]);
    if (number == numbers_.end() || *number != saved.list.keys[i]) continue;
    float* row = rows_.view()[static_cast<size_t>(number - numbers_.begin())];
    std::copy_n(saved.weights[i], spec_.width, row);
    spec_.optimizer.InitialState({row, spec_.width}, row + spec_.width);
    std::copy_n(saved.state[i], saved.state.cols, row + spec_.width);
  }
}

RowStream DenseTable::Whole() const {
  const auto scan = [this](RowParts /*parts*/, RowVisitor visit) {
    const ConstMatrix all = rows_.view();
    const size_t piece = (size_t{64} << 10) / all.cols + 1;
    KeyList list;
    for (size_t first = 0; first < all.rows; first += piece) {
      const ConstMatrix rows = all.Rows(first, std::min(piece, all.rows - first));
      list.keys.assign(&numbers_[first], &numbers_[first] + rows.rows);
      list.names.assign(rows.rows, {});
      visit({.count = rows.rows,
             .list = list,
             .weights = rows.Cols(0, spec_.width),
             .state = rows.Cols(spec_.width, spec_.state_width())});
    }
  };
  return {.spec = spec_, .scan = scan};
}

void DenseTable::TrackChanges(std::optional<SaveMark> since) {
  since_ = since;
  saved_digest_ = 0;
  for (size_t i = 0; i < numbers_.size() && since; ++i)
    saved_digest_ += RowDigest(since->table, numbers_[i], {weights()[i], spec_.width});
}

std::optional<Savable::Tracking> DenseTable::tracking() const {
  if (!since_) return std::nullopt;
  const uint64_t all = numbers_.size() * spec_.width;
  return Tracking{.since = *since_, .changed_weights = all, .all_weights = all};
}

RowStream DenseTable::Changes() const {
  RowStream stream = Whole();
  stream.delta = RowStream::Delta{.replaced_digest = saved_digest_};
  return stream;
}

}  // namespace rowmill::table
