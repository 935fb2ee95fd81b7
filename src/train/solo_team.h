#pragma once

#include <functional>
#include <vector>

#include "base/file_system.h"
#include "base/thread_pool.h"
#include "train/team.h"

namespace rowmill {

// A team of one, whose threads share out the tables.
class SoloTeam final : public Team {
 public:
  SoloTeam(FileSystem& files, ThreadPool& pool) : files_(files), pool_(pool) {}

  uint32_t rank() const override { return 0; }
  uint32_t size() const override { return 1; }
  std::vector<std::string> AllGather(std::string mine) override { return {std::move(mine)}; }
  void Open(const std::vector<TableSpec>& specs, const std::optional<SavedTables>& from,
            uint32_t lanes) override;
  Tally Exchange(const Push* push, const Pull* pull) override;
  std::vector<ShardInfo> Save(const std::string& folder, uint64_t generation) override;
  std::vector<TaskReport> Tasks(TaskReport mine) override;

  uint64_t SparseRows() const;
  // Called after each step, if set.
  std::function<void(const Push&)> on_push;

 private:
  FileSystem& files_;
  ThreadPool& pool_;
  std::vector<Table> tables_;
  std::vector<KeyList> dense_keys_;
  // Where the last pull found its rows, so that the push need not look again.
  std::vector<Buffer<uint32_t>> found_;
};

}  // namespace rowmill
