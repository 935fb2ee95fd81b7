#include "checkpoint/warm_start/reshape.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "checkpoint/shard_writer.h"
#include "kernels/elementwise.h"

namespace rowmill::checkpoint {
namespace {

// Fills `table`, which is as large as `source` says.
void ReshapeDense(const SnapshotReader& reader, const table::TableSpec& saved,
                  const models::TableSource& source, table::DenseTable& table) {
  // The weights, and then blocks of state that are as wide, or else the state of the whole row.
  const MatrixBuffer old_buffer = reader.ReadDense(source.table.value(), /*with_state=*/true);
  const ConstMatrix old = old_buffer.view();

  const table::TableSpec& spec = table.spec();
  MatrixBuffer buffer;
  buffer.Resize(spec.dense_rows, spec.width + spec.state_width());
  const Matrix all = buffer.view();
  kernels::Zero(all);
  // So late, no correction makes up for a mean square of 0, and the first steps would be huge.
  if (spec.optimizer.normalises()) {
    double sum = 0;
    for (size_t row = 0; row < old.rows; ++row)
      sum = std::accumulate(old[row] + 2 * saved.width, old[row] + old.cols, sum);
    const auto usual = static_cast<float>(sum / static_cast<double>(old.rows * saved.width));
    for (size_t row = 0; row < all.rows; ++row)
      std::fill_n(all[row] + 2 * spec.width, spec.width, usual);
  }
  const bool is_by_row = spec.optimizer.rule == kernels::Rule::kRowwiseAdagrad;
  const size_t blocks = is_by_row ? 1 : all.cols / spec.width;
  for (size_t row = 0; row < all.rows; ++row) {
    const std::optional<size_t> old_row = source.rows[row];
    if (!old_row) continue;
    if (is_by_row)
      std::copy_n(old[*old_row] + saved.width, saved.state_width(), all[row] + spec.width);
    for (size_t at = 0; at < blocks * spec.width; ++at) {
      if (const std::optional<size_t> column = source.columns[at % spec.width])
        all[row][at] = old[*old_row][at / spec.width * saved.width + *column];
    }
  }
  table::KeyList numbers{.keys = Buffer<table::Key>(all.rows)};
  std::iota(numbers.keys.begin(), numbers.keys.end(), 0);
  table.Restore({.count = all.rows,
                 .list = numbers,
                 .weights = all.Cols(0, spec.width),
                 .state = all.Cols(spec.width, spec.state_width())});
}

}  // namespace

std::vector<table::TableSpec> Reshaping::SavedSpecs(std::vector<table::TableSpec> specs) const {
  for (size_t i = 0; i < specs.size(); ++i) {
    const std::optional<size_t> source = sources[i].table;
    if (!source) continue;
    specs[i].optimizer = from.specs[*source].optimizer;
    specs[i].storage = from.specs[*source].storage;
    if (!keeps_sparse_state && !specs[i].optimizer.normalises())
      specs[i].optimizer = {kernels::Rule::kSgd};
  }
  return specs;
}

Snapshot Reshaping::Save(const std::vector<table::TableSpec>& specs,
                         const SaveFolder& folder) const {
  const SnapshotReader reader(folder.files(), from);
  std::deque<table::DenseTable> dense;
  std::vector<table::RowStream> streams;
  for (const table::TableSpec& spec : SavedSpecs(specs)) {
    const models::TableSource& source = sources[streams.size()];
    table::RowStream stream{.scan = [](table::RowParts, table::RowVisitor) {}};
    if (spec.is_dense()) {
      ReshapeDense(reader, from.specs[source.table.value()], source,
                   dense.emplace_back(spec, table::BucketRange()));
      stream = dense.back().Whole();
    } else if (source.table) {
      stream = reader.Stream(*source.table);
    }
    stream.spec = spec;
    streams.push_back(std::move(stream));
  }
  return {.step = from.snapshot.step, .shards = {WriteAsOneShard(folder, streams)}};
}

}  // namespace rowmill::checkpoint
