#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file_system.h"
#include "base/thread_pool.h"
#include "cluster/message.h"
#include "cluster/pace.h"
#include "cluster/protocol.h"
#include "store/table_set.h"

namespace rowmill {

// One server's buckets of every table, and the steps that the workers take on them. One thread at
// a time may use it.
//
// An exchange, as Router writes it, is an optional push and an optional pull:
//   push: step, tally, whether to forget counts, then for each table the names and the counts of
//         the keys that had no row, and the gradient of each key that this worker last pulled
//   pull: what absent keys read as, then for each table the keys, if it is fetched
// The reply is the tally and the TableStatus, then for each fetched table its weights and, in
// training, which keys had no row.
class Shard {
 public:
  struct Answer {
    uint32_t rank = 0;
    uint64_t request = 0;
    Message reply;
  };

  Shard(FileSystem& files, ThreadPool& pool, const MemoryPolicy& memory = {})
      : pool_(pool), tables_(files, pool, memory) {}

  void Open(const OpenRequest& request);
  std::optional<ShardInfo> Save(const SaveRequest& request);
  // Returns the answers that are now due. In sync mode a push is answered with the step's last.
  std::vector<Answer> Exchange(uint32_t rank, uint64_t request, Reader body);

  // The body has keys for each sparse table.
  void Prefetch(Reader& body);

  TableSet& tables() { return tables_; }
  std::vector<TableSpec> Specs() const;
  uint64_t step() const { return step_; }
  // Rises with every step, so that the owner can tell whether there is anything new to save.
  uint64_t changes() const { return changes_; }

 private:
  // One worker's last pull from a table, and the push that follows it.
  struct Touched {
    KeyList list;
    Buffer<uint32_t> rows;
    uint64_t arrangement = 0;  // The table's, when those were found.
    std::string names;
    Matrix gradients;     // Until the push is applied.
    ConstMatrix weights;  // As they were pulled. They lie in the worker's reply.
  };
  struct Waiting {
    uint64_t request = 0;
    uint64_t step = 0;
    Tally tally;
    Reader pull;
  };
  struct Worker {
    std::vector<Touched> tables;
    std::optional<Waiting> waiting;
    Message reply;  // To its last pull. The server keeps it in any case, for a repeat.
  };
  // One table's part in a pull, and its room in the reply.
  struct Fetch {
    Table* table = nullptr;
    Touched* touched = nullptr;
    Matrix weights;
    std::span<uint8_t> is_new;
  };

  bool workers_race() const { return staleness_ && workers_with_lanes_ > 1; }
  void ReadPush(uint32_t rank, Reader& body);
  // Takes one step on the sum of these workers' pushes.
  void Apply(std::span<Worker> workers, uint64_t step);
  void StepTogether(uint32_t rank, std::vector<Answer>& answers);
  void StepAlone(uint32_t rank, std::vector<Answer>& answers);
  Answer AnswerWaiting(uint32_t rank, const Tally& tally);
  Message Pull(Worker& worker, const Tally& tally, Reader& body);
  void ReadRows(std::span<const Fetch> fetches, Absent absent);

  ThreadPool& pool_;
  TableSet tables_;
  std::vector<Worker> workers_;
  Pace pace_;  // By the pushes that have arrived.
  // For each table, of each worker. In async mode no push waits, so all share one set.
  std::vector<std::vector<MatrixBuffer>> gradients_;
  uint32_t workers_with_lanes_ = 0;
  std::optional<uint64_t> staleness_;
  uint64_t step_ = 0;  // The latest that any worker has pushed.
  // In async mode, the steps at which all workers will stop or checkpoint.
  uint64_t stop_at_ = 0;
  uint64_t checkpoint_at_ = 0;
  uint64_t changes_ = 0;
};

}  // namespace rowmill
