#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "store/table_store.h"

namespace rowmill {

// Tables in this process's memory. Calls on different tables run side by side.
class LocalTableStore final : public TableStore {
 public:
  // With a pool, the tables of one call are shared out among its threads. Only one thread at a time
  // may then call.
  explicit LocalTableStore(FileSystem& files, ThreadPool* pool = nullptr)
      : files_(files), pool_(pool) {}

  void Open(const TableSpec& spec, bool leads) override;
  void Drop(const std::string& table) override;
  Description Describe(const std::string& table) override;
  void Pull(std::span<const Fetch> fetches) override;
  void Push(std::span<const Update> updates) override;
  void Write(const std::string& table, const Edit& edit) override;
  Contents Read(const std::string& table, bool state) override;
  std::vector<ShardInfo> Save(std::span<const Naming> tables, const std::string& folder,
                              uint64_t generation) override {
    return {SaveShard(tables, folder, ShardFileName(generation, 0))};
  }
  void Load(std::span<const Naming> tables, const TableIndex& from) override;

  // For a server. Throws an InputError if it has tables that were split in another way.
  void HoldOnly(BucketRange buckets);
  ShardInfo SaveShard(std::span<const Naming> tables, const std::string& folder,
                      const std::string& file);
  std::vector<std::string> Names();
  // Rises when a table that is not private changes, and so tells whether there is more to save.
  uint64_t changes() const { return changes_; }

  // For pthread_atfork, so that a child never inherits a table in the middle of a change.
  void BeforeFork() { gate_.lock(); }
  void AfterFork(bool in_child);

 private:
  struct Entry {
    explicit Entry(const TableSpec& spec) : table(spec) {}

    std::mutex mutex;
    Table table;
    uint64_t step = 0;
    // The last keys that were looked up, and their rows. A push usually brings the same keys.
    Buffer<Key> keys;
    Buffer<uint32_t> rows;

    // Sets `rows` to the rows of these keys.
    void Locate(const Buffer<Key>& wanted);
  };

  // A width of 0 fits any table.
  Entry& Find(const std::string& table, size_t width = 0);
  void NoteChange(const std::string& table) { changes_ += IsPrivateName(table) ? 0 : 1; }
  void ForEach(size_t count, FunctionRef<void(size_t)> body);

  FileSystem& files_;
  ThreadPool* pool_;
  std::atomic<uint64_t> changes_ = 0;
  // Shared by calls that use tables, each of which also locks its entry.
  std::shared_mutex gate_;
  std::map<std::string, Entry> entries_;
  BucketRange buckets_;
};

}  // namespace rowmill
