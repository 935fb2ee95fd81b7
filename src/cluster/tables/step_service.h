// A server's side of one job's exchanges: it decides when the workers' gradients are applied, and
// when each worker gets its next rows. table_messages.h has the layout.
//
// In sync mode a step is taken on the sum of all workers' gradients, once the last has come. In
// async mode each worker's are applied as they arrive, and its reply is held back only while it is
// too far ahead of the slowest.

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cluster/rpc/protocol.h"
#include "cluster/tables/merged_update.h"
#include "cluster/tables/staleness_clock.h"
#include "store/local_table_store.h"

namespace rowmill::cluster {

// A reply to the request that a server has numbered `request`.
struct Answer {
  uint32_t rank = 0;
  uint64_t request = 0;
  Message reply;
};

// One thread at a time may use it. Methods return the answers that are ready.
class StepService {
 public:
  // `job` is for ScopedName.
  StepService(store::LocalTableStore& store, uint64_t job, const JoinRequest& settings);

  // `request` only marks the answer. A step's may come from a later call, by another worker.
  std::vector<Answer> Exchange(uint32_t rank, uint64_t request, bool has_step, Reader body);
  // Keeps the body of a step until Commit makes that exchange. A worker commits only once all the
  // servers have its body, so if one has taken a step, CommitAll completes it on any other.
  void Stage(uint32_t rank, Reader body) { workers_[rank].staged = std::move(body); }
  std::vector<Answer> Commit(uint32_t rank, uint64_t request);
  void CommitAll();
  // A step that answers many workers returns only the first answer, so that this can be on its way
  // while NextAnswer builds the others.
  size_t answers_due() const { return due_.size(); }
  std::vector<Answer> NextAnswer();
  void Prefetch(Reader& body);
  // In sync mode, no step waits for a worker that is away. Its next step brings it back.
  std::vector<Answer> SetAway(uint32_t rank, bool is_away);
  // Forgets a step that the worker no longer waits for, if there is one.
  void Withdraw(uint32_t rank);

  // For tables that have been replaced by those of this step.
  void StartAt(uint64_t step);
  // For a dense table that has changed other than by a step.
  void ForgetDenseRows() { dense_rows_.clear(); }
  // The latest numbered step that any worker has taken.
  uint64_t step() const { return step_; }
  // If set, it is called after each step in sync mode.
  std::function<void(const store::StepStats&)> on_step;

 private:
  // The keys of one fetch or update, with the text that their names point into.
  struct Keys {
    table::KeyList list;
    std::string names;
  };
  // A step that has arrived and has not been answered.
  struct PendingStep {
    uint64_t request = 0;
    uint64_t number = 0;
    store::StepReport report;
    bool forgets_counts = false;
    bool is_recorded = false;
    std::vector<store::TableStore::Update> updates;
    Reader body{Message()};  // The rest of the request: the updates, and then the fetches.
  };
  // A worker's last recorded pull. Its weights lie in `reply`, which the server keeps in any case.
  struct Pulled {
    std::vector<store::TableStore::Fetch> fetches;
    std::deque<Keys> keys;
    store::PullRecord record;
    Message reply;
  };
  // A worker whose step has been taken, and whose next rows are still to be pulled.
  struct Due {
    uint32_t rank = 0;
    PendingStep step;
    store::TableStore::Reply reply;
  };
  struct SharedRows {
    Message message;
    Matrix rows;  // Within it.
  };
  struct WorkerState {
    std::optional<Reader> staged;
    std::optional<PendingStep> waiting;
    std::deque<Keys> pushed_keys;  // Those of a step that is not recorded.
    Pulled pulled;
    bool is_away = false;
  };

  void ReadUpdates(uint32_t rank, PendingStep& step);
  void ReadFetches(Reader& body, std::vector<store::TableStore::Fetch>& fetches,
                   std::deque<Keys>& keys) const;

  // Sync mode's way, which does nothing until no more workers are to come, and async mode's.
  std::vector<Answer> StepTogether();
  std::vector<Answer> StepAlone(uint32_t rank);
  // These take one step: on the sum of some workers' gradients, or on one worker's.
  store::TableStore::Reply ApplySum(const std::vector<uint32_t>& ranks);
  store::TableStore::Reply ApplyOne(uint32_t rank);
  store::TableStore::Reply Apply(const store::TableStore::Step& step, store::PullRecord* record);
  // Queues the answer to a worker's step, for NextAnswer.
  void MakeDue(uint32_t rank, const store::TableStore::Reply& reply);
  // The reply to an exchange: `head`, and the rows of the fetches in `body`.
  Message Pull(uint32_t rank, bool is_recorded, store::TableStore::Reply head, Reader& body);
  // Also points the fetch's `out` at the rows in the message.
  Message DenseRows(store::TableStore::Fetch& fetch);

  store::LocalTableStore& store_;
  const uint64_t job_;
  const table::BucketRange buckets_;
  const std::optional<uint64_t> staleness_;
  std::vector<WorkerState> workers_;
  std::deque<Due> due_;
  // The dense tables as of the last step. All the replies to that step share them.
  std::map<std::string, SharedRows> dense_rows_;
  uint32_t workers_waiting_ = 0;
  uint32_t workers_away_ = 0;
  uint64_t step_ = 0;
  // For each update, of each worker. In async mode none waits to be applied, so all share one set.
  std::vector<std::deque<MatrixBuffer>> gradients_;
  std::deque<MergedUpdate> merged_;  // For each table of a step.

  // These are for async mode. All workers will stop, or save a checkpoint, at the same step.
  StalenessClock clock_;
  uint64_t stop_at_ = 0;
  uint64_t checkpoint_at_ = 0;
};

}  // namespace rowmill::cluster
