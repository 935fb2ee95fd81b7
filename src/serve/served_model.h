// Predicts from a loaded checkpoint.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/recycler.h"
#include "base/thread_pool.h"
#include "checkpoint/manifest.h"
#include "checkpoint/model_directory.h"
#include "data/batch/encoder.h"
#include "data/source/record.h"
#include "serve/prediction_stats.h"
#include "table/table.h"

namespace rowmill::serve {

// One checkpoint of a click model, in memory without its optimizer state. Const methods may run at
// once; CatchUp needs the model to itself.
class ServedModel {
 public:
  // Loads the manifest's snapshot on so many threads. Throws MissingShard if it has been replaced.
  ServedModel(const checkpoint::ModelDirectory& directory, checkpoint::Manifest manifest,
              int threads);

  // The deltas that lead from this checkpoint to `newer`, if nothing else lies between them.
  std::optional<checkpoint::Snapshot> DeltasTo(const checkpoint::Manifest& newer) const;
  // Applies them. If that fails, some rows are newer than others and DeltasTo finds no more deltas.
  void CatchUp(checkpoint::Manifest newer, const checkpoint::SnapshotReader& deltas);

  const checkpoint::Manifest& manifest() const { return manifest_; }

  // What `predict` gives for each record, end to end. Throws a BadRecord. What the records
  // held is added to `counts`, unless that is null.
  std::vector<float> Predict(std::span<const data::Record> records, InputCounts* counts) const;

  struct Embeddings {
    MatrixBuffer rows;
    size_t width = 0;  // Of the part of a row that `export` would write.
    std::vector<bool> found;
  };
  // The rows of a column's raw values, which are padded as cells are. Throws an InputError.
  Embeddings Embed(std::string_view column, std::span<const std::string_view> values) const;

 private:
  struct Workspace;

  std::shared_ptr<Workspace> TakeWorkspace() const;
  // `rows` has the row numbers of the table's keys in the batch.
  void CountInputs(const data::Batch& batch, size_t table, const Buffer<uint32_t>& rows,
                   InputCounts& counts) const;
  // Leaves the keys' row numbers in `rows`.
  void Pull(size_t table, std::span<const table::Key> keys, Buffer<uint32_t>& rows,
            MatrixBuffer& out) const;

  checkpoint::Manifest manifest_;
  const data::Encoder encoder_;
  std::vector<data::Schema::Field> fields_;
  std::vector<std::vector<size_t>> fields_of_table_;
  ThreadPool loaders_;
  std::vector<table::Table> tables_;
  bool is_whole_ = true;
  mutable Recycler<Workspace> workspaces_;
};

}  // namespace rowmill::serve
