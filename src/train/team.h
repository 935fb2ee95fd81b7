#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/matrix.h"
#include "store/snapshot.h"
#include "store/snapshot_reader.h"
#include "store/table_set.h"
#include "train/label_stats.h"

namespace rowmill {

// What a worker reports with its push, and gets back summed over all workers.
struct Tally {
  uint64_t examples = 0;
  uint64_t skipped = 0;
  double loss = 0;
  LabelStats labels;
  // Requests, which take effect for everyone after the same step.
  uint32_t stop = 0;
  uint32_t checkpoint = 0;
  // Whether the pass goes on after this step.
  uint32_t more = 0;

  Tally& operator+=(const Tally& other) {
    examples += other.examples;
    skipped += other.skipped;
    loss += other.loss;
    labels += other.labels;
    stop += other.stop;
    checkpoint += other.checkpoint;
    more += other.more;
    return *this;
  }
};

// The sum of this worker's lanes, for the rows that it last pulled.
struct Push {
  uint64_t step = 0;                        // Counted from 1.
  std::span<const KeyList> keys;            // For each sparse table.
  std::span<const MatrixBuffer> gradients;  // For each table.
  Tally tally;
  // The data starts again with this step, so the ids without rows are counted from nothing.
  bool forgets_counts = false;
};

struct Pull {
  std::span<const KeyList> keys;  // For each sparse table, or empty for none.
  bool dense = true;              // Whether to fetch the dense tables, whole.
  Absent absent = Absent::kInitial;
  std::vector<MatrixBuffer>* weights = nullptr;  // Gets a matrix for each table that is fetched.
};

// One process's part in a job.
struct TaskReport {
  std::string role;
  int64_t pid = 0;
  uint64_t examples = 0;
  uint64_t rows = 0;
  uint64_t peak_memory = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  double busy_seconds = 0;
  double waiting_seconds = 0;  // For other processes.
};

// The workers of a job and the tables that they share, as one worker sees them. Every worker runs
// the same loop and so makes the same calls in the same order. On one machine the team is one
// worker with the tables in its own memory.
class Team {
 public:
  virtual ~Team() = default;

  // Worker 0, the chief, writes the manifest and talks to the user.
  virtual uint32_t rank() const = 0;
  virtual uint32_t size() const = 0;
  bool is_chief() const { return rank() == 0; }

  // Whether this worker has restarted while the others go on. It must plan without them.
  virtual bool joins_late() const { return false; }

  // Every worker's contribution, by rank.
  virtual std::vector<std::string> AllGather(std::string mine) = 0;

  // Replaces all the tables, with empty ones or saved ones. Sparse tables come first. Pushes will
  // be sums over the workers' shares of `lanes`.
  virtual void Open(const std::vector<TableSpec>& specs, const std::optional<SavedTables>& from,
                    uint32_t lanes) = 0;

  // Takes one optimizer step on the sum of all workers' pushes, then serves the pull. Either may be
  // null. The two travel together, so that a step costs one round trip.
  virtual Tally Exchange(const Push* push, const Pull* pull) = 0;

  // As of the last exchange. Tables that have reached their memory limit ask to stop.
  virtual TableStatus status() const = 0;
  // Starts to bring back the spilled rows of the next pull, whose keys these are.
  virtual void Prefetch(std::span<const KeyList> keys) = 0;

  // For the chief alone: the ages of the rows that may be evicted.
  virtual AgeCounts Ages() = 0;
  // Drops those from the chief's `cutoff` on. The last pull must then be made again.
  virtual void Evict(Age cutoff) = 0;

  // Whether pushes are applied as they arrive, so that workers drift apart. Exchange then counts
  // only this worker's examples, and may hold requests back until all can meet them at one step.
  virtual bool is_async() const { return false; }
  // Waits for every worker's pushes so far. Returns what Exchange has not counted of them.
  virtual Tally Settle() { return {}; }
  // Waits until the chief has committed a save. `can_catch_up` says that a worker that restarts
  // before the team next meets can go on from that save, with the tables as they are.
  virtual void AwaitCommit(bool /*can_catch_up*/) {}

  // Writes the tables to new files of this generation: deltas if those are asked for and can be
  // had, or else whole. Only the chief's arguments count, and its `file` does not.
  virtual std::vector<ShardInfo> Save(SaveRequest request, uint64_t generation) = 0;
  // For the chief alone. Waits until those files would survive a power cut, which takes no time
  // once status() has no unsynced saves.
  virtual void AwaitSave() = 0;

  // A report for every process of the job, given this worker's own.
  virtual std::vector<TaskReport> Tasks(TaskReport mine) = 0;
};

}  // namespace rowmill
