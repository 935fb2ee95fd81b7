// A model's tables, as the workers that train or score it use them together: by index, with the
// sparse ones first, and all at one step.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "store/table_store.h"

namespace rowmill::table {
class Table;
}  // namespace rowmill::table

namespace rowmill::store {

class LocalTableStore;
class Worker;

// The sum of this worker's lanes, for the rows that it last pulled for training.
struct Push {
  uint64_t step = 0;                        // Counted from 1.
  std::span<const table::KeyList> keys;     // For each sparse table.
  std::span<const MatrixBuffer> gradients;  // For each table.
  StepReport report;
  bool forgets_counts = false;  // See TableStore::Step.
  bool dense = true;            // False if the dense tables have their step elsewhere.
  bool was_pulled = true;       // False if the rows were read through Use instead.
};

// The tables that the next push will be for. A key without a row reads as its first value.
struct Pull {
  std::span<const table::KeyList> keys;          // For each sparse table, or empty for none.
  bool dense = true;                             // Whether to fetch the dense tables, whole.
  std::vector<MatrixBuffer>* weights = nullptr;  // Gets a matrix for each table that is fetched.
};

// The workers disagree about where they start. That heals if one of them read the manifest just
// before a save took effect.
class PlansDiffer : public InputError {
 public:
  using InputError::InputError;
};

// Every worker makes the same calls in the same order, unless a method says otherwise.
class ModelTables {
 public:
  // `own` is the store again, if it is in this process and no other worker uses it.
  ModelTables(Worker& worker, TableStore& store, LocalTableStore* own = nullptr)
      : worker_(worker), store_(store), own_(own) {}

  // Replaces all the tables, with empty ones or saved ones. Pushes will be sums over the workers'
  // shares of `lanes`.
  void Open(std::vector<table::TableSpec> specs, const std::optional<checkpoint::SavedTables>& from,
            uint32_t lanes);
  // Takes the store's tables as they are. No other worker need do so.
  void Adopt(std::vector<table::TableSpec> specs, const TableStatus& status);
  // Tells the chief that the tables are as this save has them, so that Open need not load it.
  void set_held(checkpoint::Snapshot snapshot) { held_ = std::move(snapshot); }
  // See TableStore::Rewind. It is for between passes.
  void Rewind(const std::vector<size_t>& tables,
              const std::optional<checkpoint::SavedTables>& from);

  // See TableStore::Exchange. One of the two may be null, but not both. In async mode the report
  // counts only this worker's examples, and flags may be held back until all workers can meet them
  // at one step.
  StepReport Exchange(const Push* push, const Pull* pull);
  // A pull that no push follows, in which a key without a row reads as zeros. Any worker may make
  // one alone.
  void Read(std::span<const table::KeyList> keys, std::vector<MatrixBuffer>& weights,
            bool dense = true);

  // If the store is this worker's own, threads may step different rows of the dense tables at once,
  // outside any exchange. `weights` is all of the table's, and gets the rows' new values.
  bool is_local() const { return own_ != nullptr; }
  void StepDense(size_t table, size_t first_row, ConstMatrix gradient, uint64_t step,
                 Matrix weights);
  // These two are for such a store too.
  void Use(size_t sparse_table, FunctionRef<void(table::Table&)> use);
  bool can_spill() const;
  // Rises whenever Open or Rewind replaces the table.
  uint64_t GenerationOf(size_t table) const { return generations_[table]; }

  // A dense table's rows with their optimizer state. Only the chief writes.
  MatrixBuffer ReadDense(size_t table);
  void WriteDense(size_t table, ConstMatrix rows);
  // As of the last exchange of training.
  const TableStatus& status() const { return status_; }
  // Starts to bring back the spilled rows of the next pull, whose keys these are.
  void Prefetch(std::span<const table::KeyList> keys);
  // In async mode, waits for every worker's pushes so far, and returns what the others have counted
  // since the last call.
  StepStats Flush();

  // Drops the rows that are too old, or over the budget. The last pull must then be made again.
  void Evict(const table::Eviction& eviction);

  // Saves the tables at `step`, and returns the snapshot that follows `last`. It does not wait for
  // the disk. Only the chief's request and generation count.
  checkpoint::Snapshot Save(const checkpoint::Snapshot& last, uint64_t step,
                            checkpoint::SaveRequest request, uint64_t generation);
  // For the chief alone. It takes no time once status() has no unsynced saves.
  void AwaitSave() { store_.AwaitSave(); }

  // Called after each push, if set.
  std::function<void(const Push&)> on_push;

 private:
  void RequireSamePlan(const std::optional<checkpoint::SavedTables>& from, uint32_t lanes);
  void ListUpdates(const Push& push);
  void ListFetches(const Pull& pull, table::Absent absent);
  const table::KeyList* KeysOf(size_t table, std::span<const table::KeyList> sparse) const {
    return specs_[table].is_dense() ? nullptr : &sparse[table];
  }

  Worker& worker_;
  TableStore& store_;
  LocalTableStore* own_;
  std::vector<table::TableSpec> specs_;
  std::vector<std::string> names_;
  std::span<const std::string> sparse_names_;
  std::vector<uint64_t> generations_;
  bool has_lanes_ = true;
  bool has_opened_ = false;
  std::optional<checkpoint::Snapshot> held_;

  PullRecord last_pull_;
  TableStatus status_;
  StepStats unflushed_;
  // Kept for their memory.
  std::vector<TableStore::Update> updates_;
  std::vector<TableStore::Fetch> fetches_;
};

}  // namespace rowmill::store
