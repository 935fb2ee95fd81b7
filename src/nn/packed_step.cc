#include "nn/packed_step.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/text.h"
#include "kernels/elementwise.h"
#include "nn/counts.h"

namespace rowmill::nn {
namespace {

// Copies rows whose last `tail` columns stay last. What lies before them is cut short or padded
// with zeros.
void CopyRows(ConstMatrix from, Matrix to, size_t tail) {
  if (from.cols == to.cols) {
    std::copy_n(from.data, from.rows * from.cols, to.data);
    return;
  }
  const size_t head = std::min(from.cols, to.cols) - tail;
  for (size_t row = 0; row < from.rows; ++row) {
    float* const end = to[row] + to.cols - tail;
    std::fill(std::copy_n(from[row], head, to[row]), end, 0);
    std::copy_n(from[row] + from.cols - tail, tail, end);
  }
}

}  // namespace

PackedStep::PackedStep(const Architecture& model, const data::Batch& batch,
                       std::span<const MatrixBuffer> weights, ThreadPool& pool)
    : model_(model),
      batch_(batch),
      weights_(weights),
      pool_(pool),
      first_order_(model.first_order_width()),
      starts_(1),
      first_items_(1) {
  for (size_t table = 0; table < weights.size(); ++table) {
    const ConstMatrix matrix = weights[table].view();
    Start next = starts_.back();
    if (table < sparse_tables()) next.row += matrix.rows;
    if (table >= model.sparse_tables()) next.weight += matrix.rows * matrix.cols;
    starts_.push_back(next);
  }
  for (const data::FieldIds& ids : batch.fields)
    first_items_.push_back(items() + (ids.offsets.empty() ? 0 : ids.offsets.back()));
}

void PackedStep::RequireRoom(ConstMatrix rows, std::span<const float> dense) const {
  ROWMILL_CHECK(rows.rows >= this->rows() && rows.cols == model_.dim + first_order_);
  ROWMILL_CHECK(dense.size() == starts_.back().weight);
}

void PackedStep::Pack(const Arrays& out) const {
  const size_t fields = model_.fields.size();
  const size_t room = out.positions.cols;
  RequireRoom(out.rows, out.dense);
  ROWMILL_CHECK(out.positions.rows == fields && out.numbers.cols == model_.numbers_width());
  ROWMILL_CHECK(room >= examples() && out.numbers.rows == room && out.labels.size() == room &&
                out.weights.size() == room);
  ROWMILL_CHECK(out.item_bags.size() >= items() &&
                out.item_positions.size() == out.item_bags.size() &&
                out.item_factors.size() == out.item_bags.size());
  if (std::max(rows(), room * fields) >= INT32_MAX) {
    throw InputError("a step has more than {} ids, which a device cannot index. Lower --batch",
                     FormatCount(INT32_MAX));
  }
  // The dense tables come first, being the largest pieces of work.
  const size_t tables = weights_.size();
  pool_.ForEach("pack for the device", tables + 1 + fields, [&](size_t task) {
    if (task < tables) return PackTable(tables - 1 - task, out);
    task == tables ? PackExamples(out) : PackField(task - tables - 1, out);
  });
}

void PackedStep::PackTable(size_t table, const Arrays& out) const {
  if (IsCounts(table)) return;
  const ConstMatrix from = weights_[table].view();
  const auto [row, weight] = starts_[table];
  table < sparse_tables() ? CopyRows(from, out.rows.Rows(row, from.rows), first_order_)
                          : CopyRows(from, {&out.dense[weight], from.rows, from.cols}, 0);
}

void PackedStep::PackField(size_t field, const Arrays& out) const {
  const kernels::Bags bags = batch_.fields[field].bags();
  const size_t first_row = starts_[model_.fields[field].table].row;
  const auto position = [&](size_t i) {
    return static_cast<int32_t>(first_row + bags.positions[i]);
  };
  const size_t singles = bags.offsets == nullptr ? examples() : 0;
  int32_t* const positions = out.positions[field];
  for (size_t i = 0; i < singles; ++i) positions[i] = position(i);
  std::fill(positions + singles, positions + out.positions.cols, 0);
  if (bags.offsets == nullptr) return;

  size_t item = first_items_[field];
  for (size_t example = 0; example < examples(); ++example) {
    for (size_t i = bags.offsets[example]; i < bags.offsets[example + 1]; ++i, ++item) {
      out.item_positions[item] = position(i);
      out.item_bags[item] = static_cast<int32_t>(example * model_.fields.size() + field);
      out.item_factors[item] = bags.factors == nullptr ? 1 : bags.factors[i];
    }
  }
}

// And all the padding that no field owns.
void PackedStep::PackExamples(const Arrays& out) const {
  const size_t count = examples();
  const size_t room = out.positions.cols;
  kernels::Zero(out.rows.Rows(0, 1));
  MatrixBuffer features;
  if (model_.has_counts())
    FindCountFeatures(model_, weights_[model_.counts_table()].view(), pool_, features);
  GatherNumbers(batch_, features.view(), 0, out.numbers.Rows(0, count));
  kernels::Zero(out.numbers.Rows(count, room - count));

  const ConstMatrix labels = batch_.labels.view();
  for (size_t i = 0; i < room; ++i) {
    out.labels[i] = i < count && labels.cols != 0 ? labels[i][0] : 0;
    out.weights[i] = i >= count ? 0 : batch_.WeightOf(i);
  }
  std::ranges::fill(out.item_positions.subspan(items()), 0);
  std::ranges::fill(out.item_bags.subspan(items()), room * model_.fields.size());
  std::ranges::fill(out.item_factors.subspan(items()), 0);
}

bool PackedStep::Unpack(ConstMatrix rows, std::span<const float> dense,
                        std::vector<MatrixBuffer>& gradients) const {
  RequireRoom(rows, dense);
  gradients.resize(weights_.size());
  std::atomic<bool> finite = true;
  pool_.ForEach("unpack from the device", weights_.size(), [&](size_t task) {
    const size_t table = weights_.size() - 1 - task;
    const ConstMatrix shape = weights_[table].view();
    gradients[table].Resize(shape.rows, shape.cols);
    const Matrix to = gradients[table].view();
    if (IsCounts(table)) return SumCounts(model_, batch_, pool_, to);
    const auto [row, weight] = starts_[table];
    table < sparse_tables() ? CopyRows(rows.Rows(row, to.rows), to, first_order_)
                            : CopyRows({&dense[weight], to.rows, to.cols}, to, 0);
    if (!kernels::AllFinite({to.data, to.rows * to.cols})) finite = false;
  });
  return finite;
}

}  // namespace rowmill::nn
