// Tables in this process's memory: those of a run on one machine, or one server's buckets.

#pragma once

#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "store/table_store.h"
#include "table/dense_table.h"
#include "table/pages_ahead.h"
#include "table/spill/memory_guard.h"

namespace rowmill::store {

// The pool's threads share out each call, by table and then by range of keys. With no threads of
// its own, calls on different tables run side by side. Otherwise only one thread at a time may
// call.
class LocalTableStore final : public TableStore {
 public:
  explicit LocalTableStore(io::FileSystem& files, ThreadPool& pool = ThreadPool::InPlace(),
                           const table::MemoryPolicy& memory = {})
      : files_(files), pool_(pool), guard_(memory) {}

  void Open(const table::TableSpec& spec, bool leads) override;
  void Load(std::span<const Naming> tables, const checkpoint::TableIndex& from) override;
  void Reset(const std::vector<table::TableSpec>& specs,
             const std::optional<checkpoint::SavedTables>& from) override;
  void Rewind(const std::vector<size_t>& tables,
              const std::optional<checkpoint::SavedTables>& from) override;
  void Drop(const std::string& table) override;
  Description Describe(const std::string& table) override;
  Reply Exchange(const Step* step, std::span<const Fetch> fetches, PullRecord* record) override;
  void Prefetch(std::span<const Fetch> fetches) override;
  table::AgeCounts Ages(std::span<const std::string> tables) override;
  void Evict(std::span<const std::string> tables, table::Age cutoff) override;
  void Write(const std::string& table, const Edit& edit) override;
  Contents Read(const std::string& table, bool state) override;
  std::vector<checkpoint::ShardInfo> Save(std::span<const Naming> tables,
                                          checkpoint::SaveRequest request,
                                          uint64_t generation) override;
  void AwaitSave() override;

  TableStatus Status();
  // For the only user of a sparse table, who adds no rows to it.
  void Use(const std::string& table, FunctionRef<void(table::Table&)> use);
  bool can_spill() const { return guard_.disk() != nullptr; }
  std::vector<std::string> Names();
  // Rises when a table that is not private changes, other than by Reset. It tells whether there is
  // more to save.
  uint64_t changes() const { return changes_; }

  // These are for a server.

  // Throws an InputError if it has tables that were split in another way.
  void HoldOnly(table::BucketRange buckets);
  // Throws an InputError unless its rows here have this shape.
  table::DenseTable& FindDense(const std::string& table, ConstMatrix shape);
  // Nothing if a delta was asked for, and cannot be had.
  std::optional<checkpoint::ShardInfo> SaveShard(std::span<const Naming> tables,
                                                 const checkpoint::SaveRequest& request);
  // TakeBackLateSteps for the rows of a recorded fetch, which had the weights `seen`.
  void MergeLateSteps(const Fetch& seen, PulledKeys& pulled, Matrix gradients, uint64_t step);
  // How many more such steps fit within the memory limit, even if all their rows are new.
  uint64_t StepsThatFit(std::span<const Update> updates) const;
  ThreadPool& pool() const { return pool_; }

  // These are for the one store of a Python process.

  // Throws an InputError if it would move rows that may have been spilled.
  void Limit(const table::MemoryPolicy& memory);
  // For pthread_atfork, so that a child never inherits a table in the middle of a change.
  void BeforeFork() { gate_.lock(); }
  void AfterFork(bool in_child);

 private:
  struct Entry {
    Entry(const table::TableSpec& spec, uint64_t now)
        : table(spec), first_version(now), version(now) {}

    void Pull(const Fetch& fetch, PulledKeys* recorded, ThreadPool& pool);
    // The keys' rows. They are looked up again only if those that a pull found may be out of date.
    uint32_t* RowsOf(const Buffer<table::Key>& keys, PulledKeys* recorded, ThreadPool& pool);

    std::mutex mutex;
    table::Table table;
    // Versions rise with every change to any table, so one is never used twice.
    const uint64_t first_version;
    uint64_t version;
    // The last pull that was not recorded, since a push usually brings the same keys.
    Buffer<table::Key> last_keys;
    PulledKeys last_pull;
    // From a step until the next change, once they have been asked for.
    std::unique_ptr<table::AgeCounts> ages;
  };

  // A width of 0 fits any table.
  Entry& Find(const std::string& table, size_t width = 0);
  template <class Use>
  auto With(const std::string& table, const Use& use);
  Entry& Make(const std::string& name, const table::TableSpec& spec);
  void NoteChange(const std::string& name, Entry& entry);
  std::vector<table::Table*> AllTables();
  // Fills tables[i] from the save's table number places[i].
  void Fill(std::span<table::Table* const> tables, std::span<const size_t> places,
            const checkpoint::SnapshotReader& reader);

  // With a `generation`, a large whole save is split among several files. None if a delta was asked
  // for, and cannot be had.
  std::vector<checkpoint::ShardInfo> SaveFiles(std::span<const Naming> tables,
                                               const checkpoint::SaveRequest& request,
                                               std::optional<uint64_t> generation);

  // Pulls each of `fetches`, if there are any, straight after the update of the same table.
  void Apply(const Step& step, std::span<const Fetch> fetches, PullRecord* record, Reply& reply);
  void PullOne(const Fetch& fetch, PulledKeys* recorded);
  void PullAll(std::span<const Fetch> fetches, PullRecord* record);
  // Calls body(i) for each table, those with the most weights first.
  void ShareOut(const char* name, size_t tables, FunctionRef<ConstMatrix(size_t)> rows_of,
                FunctionRef<void(size_t)> body);

  // Spills rows if memory is short. Sets reached_limit_.
  void EnforceMemoryLimit();
  // The same, once enough bytes have passed through. Throws an Error if they are for a change, and
  // there is no room.
  void MakeRoom(size_t bytes, bool is_change);
  // Takes memory early, if there are threads that would wait for it and it is plentiful.
  void LookAhead(uint64_t step);

  io::FileSystem& files_;
  ThreadPool& pool_;
  // Shared by calls that use tables, each of which also locks its entry.
  std::shared_mutex gate_;
  std::map<std::string, Entry> entries_;
  std::map<std::string, table::DenseTable> dense_;
  uint64_t dense_step_ = 0;
  table::BucketRange buckets_;
  std::atomic<uint64_t> versions_ = 0;
  std::atomic<uint64_t> changes_ = 0;

  table::PagesAhead pages_ahead_;
  table::MemoryGuard guard_;
  // What calls may still add before the guard must look.
  std::atomic<int64_t> allowance_ = 0;
  std::atomic<uint64_t> reached_limit_ = 0;
  std::atomic<uint64_t> room_ = UINT64_MAX;

  std::vector<std::future<void>> synced_;  // Of the files of the last save.
  // It runs while the model computes. It comes last, so that it ends before the tables do.
  ThreadPool::Job prefetch_;
};

}  // namespace rowmill::store
