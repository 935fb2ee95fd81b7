// Saves a model's weights anew, in the tables of a model that has other columns.
#pragma once

#include <span>
#include <vector>

#include "checkpoint/save_folder.h"
#include "checkpoint/snapshot_reader.h"
#include "models/ranking/table_sources.h"

namespace rowmill::checkpoint {

struct Reshaping {
  SavedTables from;
  std::vector<models::TableSource> sources;
  // If not, the sparse tables' optimizers start afresh.
  bool keeps_sparse_state = true;

  // The tables as Save writes them, for a model with these `specs`.
  std::vector<table::TableSpec> SavedSpecs(std::vector<table::TableSpec> specs) const;
  // Streams the rows into one new shard.
  Snapshot Save(const std::vector<table::TableSpec>& specs, const SaveFolder& folder) const;
};

}  // namespace rowmill::checkpoint
