// Tables by name, held in this process or on servers. Built-in training and programs with a loop of
// their own use the same interface, and tests/unit/table_store_test.cc holds every store to it.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/shard_writer.h"
#include "checkpoint/table_directory.h"
#include "io/file_system.h"
#include "kernels/matrix.h"
#include "store/step_report.h"
#include "table/keys/id_list.h"

namespace rowmill::store {

// A table or graph of such a name is seen by one job alone, and is dropped when that ends.
inline bool IsPrivateName(std::string_view name) { return name.starts_with('#'); }

// What TableStore::Reset calls its tables, whose own names may repeat. These sort by index.
std::string NameOfTableAt(size_t index);

// How a store's sparse tables stand. That of several servers is the sum of theirs.
struct TableStatus {
  // A table of counts has a budget of its own, and is no part of these two.
  uint64_t rows = 0;
  uint64_t evictable_rows = 0;
  uint64_t evictable_counts = 0;
  uint64_t spilled_rows = 0;
  uint64_t reached_limit = 0;  // In bytes, if a process has no memory left for its rows.
  uint32_t unsynced_saves = 0;

  // Those of the ids or those of the counts, whichever are more.
  uint64_t rows_to_budget() const { return std::max(evictable_rows, evictable_counts); }
  TableStatus& operator+=(const TableStatus& other);
};

// What a store learnt of some keys when it pulled them, so that their push need not look them up or
// send them again. Only stores read it.
struct PulledKeys {
  struct Share {
    Buffer<uint32_t> positions;  // Of the keys that one server holds.
    Buffer<uint8_t> is_new;
  };

  // From a local store: the keys' rows, and the state of the table in which they were found.
  Buffer<uint32_t> rows;
  uint64_t arrangement = 0;
  uint64_t version = 0;
  // From a remote one, for each server.
  std::vector<Share> shares;
};
// For each fetch of one pull.
using PullRecord = std::vector<PulledKeys>;

// Thread-safe. A wrong name, shape or value is an InputError, and changes nothing.
class TableStore {
 public:
  struct Description {
    table::TableSpec spec;
    uint64_t rows = 0;
    uint64_t step = 0;
  };
  // Without a `list`, these two are for all the rows that the store has of a dense table, in order.
  // Only Reset makes such tables, and only Describe, Drop, Exchange, Read, Write and Save use
  // them, one change at a time. They come after the sparse ones.
  struct Fetch {
    std::string table;
    const table::KeyList* list = nullptr;
    table::Absent absent = table::Absent::kInitial;
    Matrix out;
  };
  struct Update {
    std::string table;
    std::optional<table::Optimizer> optimizer;  // In place of the table's own, from now on.
    const table::KeyList* list = nullptr;       // Distinct keys.
    ConstMatrix gradients;
  };
  // One optimizer step on each of some tables.
  struct Step {
    std::span<const Update> updates;
    // Counted from 1, for tables that all step together. If it is 0, each counts its own steps.
    uint64_t number = 0;
    StepReport report;
    // The data starts again with this step, so the ids without rows are counted from nothing.
    bool forgets_counts = false;
  };
  // A table that counts its own steps and evicts rows, just after a step.
  struct EvictingTable {
    std::string table;
    uint64_t step = 0;
    uint64_t rows = 0;
    table::Eviction eviction;
  };
  struct Reply {
    StepReport report;
    TableStatus status;  // Only for an exchange with a record.
    std::vector<EvictingTable> evicting;
  };
  // Each part is optional. See Table::Assign and Table::Respecify.
  struct Edit {
    std::optional<table::Initializer> initializer;
    std::optional<table::Optimizer> optimizer;
    std::optional<uint64_t> step;
    const table::KeyList* list = nullptr;
    ConstMatrix weights;
    ConstMatrix state;
    bool drops_other_rows = false;
  };
  struct Contents {
    table::IdList ids;
    MatrixBuffer weights;
    MatrixBuffer state;
  };
  struct Naming {
    std::string table;
    std::string saved_as;
  };

  virtual ~TableStore() = default;

  // Makes the table, unless there is one of that name and width. If `leads`, and the table is still
  // untouched, it takes this initializer and storage all the same.
  virtual void Open(const table::TableSpec& spec, bool leads) = 0;
  // Makes or replaces some tables as they were saved, optimizer state included.
  virtual void Load(std::span<const Naming> tables, const checkpoint::TableIndex& from) = 0;
  // Replaces all the tables with a model's, empty or filled from a save. See NameOfTableAt.
  virtual void Reset(const std::vector<table::TableSpec>& specs,
                     const std::optional<checkpoint::SavedTables>& from) = 0;
  // Empties some of those that are sparse, or fills them from a save again. They keep their specs
  // and their steps.
  virtual void Rewind(const std::vector<size_t>& tables,
                      const std::optional<checkpoint::SavedTables>& from) = 0;
  virtual void Drop(const std::string& table) = 0;
  virtual Description Describe(const std::string& table) = 0;

  // Takes the step, if there is one, and then fills in the fetches, which never changes a table.
  // The two travel together, so that training needs one round trip for each step. Where workers go
  // in step, the sum of all their gradients is applied. The gradients must be finite.
  //
  // With a `record`, the updates must be for the tables and keys of the fetches that were last
  // recorded in it, in order, and no rows may have been evicted since. These fetches replace them.
  //
  // Once memory has run out, a numbered step sets the flag to stop. Any other throws an Error.
  virtual Reply Exchange(const Step* step, std::span<const Fetch> fetches, PullRecord* record) = 0;
  // Starts to bring back the spilled rows of fetches that will be made next.
  virtual void Prefetch(std::span<const Fetch> fetches) = 0;

  void Pull(std::span<const Fetch> fetches) { Exchange(nullptr, fetches, nullptr); }
  // Checks the gradients, takes a step on tables that count their own, and evicts what is then due.
  void Push(std::span<const Update> updates);

  // The ages of the rows that may be evicted, as the last step left them. Workers that all make the
  // same sweep therefore find the same cutoff, whichever of them is first.
  virtual table::AgeCounts Ages(std::span<const std::string> tables) = 0;
  virtual void Evict(std::span<const std::string> tables, table::Age cutoff) = 0;

  virtual void Write(const std::string& table, const Edit& edit) = 0;
  // Every row, in no particular order, with either its weights or its state.
  virtual Contents Read(const std::string& table, bool state) = 0;

  // Writes the tables to new files of this generation: deltas if those are asked for and can be
  // had, or else whole. The request's `file` is ignored.
  virtual std::vector<checkpoint::ShardInfo> Save(std::span<const Naming> tables,
                                                  checkpoint::SaveRequest request,
                                                  uint64_t generation) = 0;
  // Waits until the last save that syncs in the background would survive a power cut.
  virtual void AwaitSave() = 0;
};

// Throws the InputErrors that need no table to find.
void Validate(const std::string& table, const TableStore::Edit& edit);

// Saves the tables and `attachment` as a TableDirectory. That takes effect whole or not at all.
// If allowed, and the folder has the last save of just these tables, it may add a delta to that.
void SaveTables(TableStore& store, std::span<const TableStore::Naming> tables,
                io::FileSystem& files, const std::string& folder, std::string_view attachment,
                bool allows_delta);

}  // namespace rowmill::store
