#include "serve/served_model.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "nn/network.h"
#include "nn/prediction.h"
#include "serve/limits.h"
#include "table/spill/memory_guard.h"

namespace rowmill::serve {
namespace {

// All that a prediction depends on, but for the weights.
Json ShapeOf(const checkpoint::Manifest& manifest) {
  return {manifest.ModelToJson(), ToJson(table::WithoutState(manifest.tables))};
}

}  // namespace

// What one prediction at a time needs.
struct ServedModel::Workspace {
  ThreadPool pool{1};
  std::unique_ptr<nn::Network> network;  // Null until it has the dense weights.
  data::Batch batch;
  Buffer<uint32_t> rows;
  std::vector<MatrixBuffer> weights;
};

ServedModel::ServedModel(const checkpoint::ModelDirectory& directory, checkpoint::Manifest manifest,
                         int threads)
    : manifest_(std::move(manifest)),
      encoder_(manifest_.schema, false),
      fields_(manifest_.schema.Fields()),
      fields_of_table_(manifest_.schema.TableColumns().size()),
      loaders_(threads),
      tables_(directory.LoadWeights(manifest_, loaders_)) {
  for (size_t field = 0; field < fields_.size(); ++field)
    fields_of_table_[fields_[field].table].push_back(field);
  TakeWorkspace();  // So that the first request finds one ready.
}

std::optional<checkpoint::Snapshot> ServedModel::DeltasTo(const checkpoint::Manifest& newer) const {
  const std::vector<checkpoint::ShardInfo>& held = manifest_.snapshot.shards;
  const std::vector<checkpoint::ShardInfo>& all = newer.snapshot.shards;
  const auto [held_end, first_new] = std::ranges::mismatch(
      held, all, {}, &checkpoint::ShardInfo::checksum, &checkpoint::ShardInfo::checksum);
  if (!is_whole_ || held_end != held.end() ||
      !std::ranges::all_of(first_new, all.end(), &checkpoint::ShardInfo::is_delta) ||
      ShapeOf(newer) != ShapeOf(manifest_)) {
    return std::nullopt;
  }
  return checkpoint::Snapshot{newer.snapshot.step, {first_new, all.end()}};
}

void ServedModel::CatchUp(checkpoint::Manifest newer, const checkpoint::SnapshotReader& deltas) {
  is_whole_ = false;
  workspaces_ = {};  // They hold the dense weights.
  loaders_.ForEach("load table", tables_.size(),
                   [&](size_t table) { deltas.CatchUp(table, tables_[table]); });
  manifest_ = std::move(newer);
  is_whole_ = true;
}

std::vector<float> ServedModel::Predict(std::span<const data::Record> records,
                                        InputCounts* counts) const {
  const std::shared_ptr<Workspace> work = TakeWorkspace();
  const size_t outputs = manifest_.schema.outputs();
  std::vector<float> values(records.size() * outputs);
  for (size_t first = 0; first < records.size(); first += kServedBatch) {
    data::Batch& batch = work->batch;
    encoder_.Encode(records.subspan(first, std::min(kServedBatch, records.size() - first)), batch);
    for (size_t table = 0; table < batch.tables.size(); ++table) {
      Pull(table, batch.tables[table].keys, work->rows, work->weights[table]);
      if (counts != nullptr && table < fields_of_table_.size())
        CountInputs(batch, table, work->rows, *counts);
    }
    work->network->Predict(batch, work->weights);
    for (size_t i = 0; i < batch.examples; ++i) {
      nn::ToPredictions(manifest_.schema, {work->network->logits()[i], outputs},
                        {&values[(first + i) * outputs], outputs});
    }
  }
  return values;
}

ServedModel::Embeddings ServedModel::Embed(std::string_view column,
                                           std::span<const std::string_view> values) const {
  const data::Schema& schema = manifest_.schema;
  const auto field =
      std::ranges::find(fields_, encoder_.columns().Find(column), &data::Schema::Field::column);
  if (field == fields_.end())
    throw InputError("column: the model has no table for '{}'", Printable(column));

  std::vector<table::Key> keys;
  for (const std::string_view value : values) {
    const std::optional<table::Key> key =
        data::Encoder::KeyOf(schema.columns[field->column], value);
    if (!key) {
      throw InputError("ids:{}: '{}' is not a finite number, and column '{}' holds numbers",
                       keys.size() + 1, Printable(value), Printable(column));
    }
    keys.push_back(*key);
  }
  const size_t dim = manifest_.architecture.table_dims[field->table];
  Embeddings embeddings{.width = dim != 0 ? dim : manifest_.tables[field->table].width};
  Buffer<uint32_t> rows;
  Pull(field->table, keys, rows, embeddings.rows);
  for (const uint32_t row : rows) embeddings.found.push_back(row != kernels::kNoRow);
  return embeddings;
}

std::shared_ptr<ServedModel::Workspace> ServedModel::TakeWorkspace() const {
  std::shared_ptr<Workspace> work = workspaces_.Take();
  if (work->network != nullptr) return work;
  work->weights.resize(tables_.size());
  for (size_t table = 0; table < tables_.size(); ++table) {
    std::vector<table::Key> keys(manifest_.tables[table].dense_rows);
    std::iota(keys.begin(), keys.end(), 0);
    Pull(table, keys, work->rows, work->weights[table]);
  }
  auto network = std::make_unique<nn::Network>(manifest_.architecture, work->pool);
  network->SetDenseWeights(work->weights);
  work->network = std::move(network);
  return work;
}

void ServedModel::CountInputs(const data::Batch& batch, size_t table, const Buffer<uint32_t>& rows,
                              InputCounts& counts) const {
  const table::Key* keys = batch.tables[table].keys.data();
  for (const size_t field : fields_of_table_[table]) {
    const data::Column& column = manifest_.schema.columns[fields_[field].column];
    if (column.is_derived()) continue;
    const data::FieldIds& ids = batch.fields[field];
    uint64_t missing = 0;
    uint64_t unknown = 0;
    for (const uint32_t position : ids.positions) {
      const bool is_missing = keys[position] == table::kMissingKey;
      missing += is_missing ? 1 : 0;
      unknown += !is_missing && rows[position] == kernels::kNoRow ? 1 : 0;
    }
    if (column.has_ids()) {
      counts.ids += ids.positions.size() - missing;
      counts.unknown_ids += unknown;
    }
    counts.values += batch.examples;
    if (ids.offsets.empty()) {
      counts.missing_values += missing;
    } else {
      // A list is missing if it is empty.
      for (size_t i = 0; i < batch.examples; ++i)
        counts.missing_values += ids.offsets[i] == ids.offsets[i + 1] ? 1 : 0;
    }
  }
}

void ServedModel::Pull(size_t table, std::span<const table::Key> keys, Buffer<uint32_t>& rows,
                       MatrixBuffer& out) const {
  rows.resize(keys.size());
  out.Resize(keys.size(), manifest_.tables[table].width);
  tables_[table].Find(keys, rows.data());
  tables_[table].Pull(keys, rows.data(), table::Absent::kZero, out.view());
}

}  // namespace rowmill::serve
