#include "cluster/shard.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/interrupt.h"
#include "kernels/elementwise.h"
#include "kernels/isa.h"
#include "kernels/rows.h"
#include "table/deduplicator.h"
#include "table/lane_sum.h"

namespace rowmill {
namespace {

// Several workers' pushes to one table. Each is the sum of a subtree of lanes, and the workers form
// the top of the tree, so adding them as lanes of their own finishes the sum that one process
// makes.
class MergedPush final : public LaneGradients {
 public:
  void Clear() {
    keys_.clear();
    names_.clear();
    counts_.clear();
    gradients_.clear();
    starts_.assign(1, 0);
  }

  void Add(const KeyList& list, ConstMatrix gradients) {
    keys_.insert(keys_.end(), list.keys.begin(), list.keys.end());
    names_.insert(names_.end(), list.names.begin(), list.names.end());
    names_.resize(keys_.size());
    counts_.insert(counts_.end(), list.counts.begin(), list.counts.end());
    gradients_.push_back(gradients);
    starts_.push_back(keys_.size());
  }

  void ApplyTo(Table& table, uint64_t step, ThreadPool* pool) {
    positions_.resize(keys_.size());
    deduplicator_.Run(keys_, positions_.data(), list_.keys);
    list_.names.resize(list_.keys.size());
    for (size_t i = 0; i < list_.keys.size(); ++i)
      list_.names[i] = names_[deduplicator_.occurrences()[i]];
    list_.counts.assign(counts_.empty() ? 0 : list_.keys.size(), 0);
    for (size_t i = 0; i < counts_.size(); ++i) list_.counts[positions_[i]] += counts_[i];
    sums_.Resize(list_.keys.size(), table.spec().width);
    SumLanes(*this, static_cast<uint32_t>(gradients_.size()), sums_.view());
    rows_.resize(list_.keys.size());
    table.Fetch(list_.keys, rows_.data());
    table.Push(list_, rows_.data(), sums_.view(), step, pool);
  }

  void AddLane(uint32_t lane, Matrix sums) const override {
    kernels::Scatter(gradients_[lane], {positions_.data() + starts_[lane]}, sums);
  }

  void ForEachTouched(LaneRange lanes,
                      FunctionRef<void(std::span<const uint32_t>)> visit) const override {
    visit({positions_.data() + starts_[lanes.begin], positions_.data() + starts_[lanes.end]});
  }

 private:
  Buffer<Key> keys_;
  std::vector<std::string_view> names_;
  std::vector<uint32_t> counts_;
  std::vector<ConstMatrix> gradients_;
  std::vector<size_t> starts_;
  Deduplicator deduplicator_;
  Buffer<uint32_t> positions_;
  KeyList list_;
  Buffer<uint32_t> rows_;
  MatrixBuffer sums_;
};

void Validate(const OpenRequest& request) {
  if (request.workers == 0 || request.workers > kMaxWorkers || request.lanes == 0 ||
      request.buckets.begin > request.buckets.end || request.buckets.end > kBuckets) {
    throw BadMessage("the workers, lanes or buckets are out of range");
  }
  if (!request.from) return;
  const auto fits = [&](const ShardInfo& shard) {
    return shard.rows.size() == request.specs.size() && GenerationOf(shard.file) != 0;
  };
  if (!std::ranges::equal(request.specs, request.from->specs, {}, &TableSpec::width,
                          &TableSpec::width) ||
      !std::ranges::all_of(request.from->snapshot.shards, fits)) {
    throw BadMessage("the saved tables do not match the new ones");
  }
}

}  // namespace

void Shard::Open(const OpenRequest& request) {
  Validate(request);
  if (request.keep && request.buckets != tables_.buckets())
    throw InputError("the tables here are split among another number of servers");
  if (!request.isa.empty() && request.isa != CurrentIsa()) PinIsa(request.isa);
  workers_.clear();
  if (!request.keep) {
    tables_.Open(request.specs, request.from, request.buckets);
    step_ = request.from ? request.from->snapshot.step : 0;
  }
  workers_.resize(request.workers);
  for (Worker& worker : workers_) worker.tables.resize(tables_.size());
  pace_ = Pace(request.workers, step_);
  gradients_.assign(request.staleness ? 1 : request.workers,
                    std::vector<MatrixBuffer>(tables_.size()));
  workers_with_lanes_ = std::min(request.workers, request.lanes);
  staleness_ = request.staleness;
  stop_at_ = checkpoint_at_ = 0;
}

std::optional<ShardInfo> Shard::Save(const SaveRequest& request) {
  if (GenerationOf(request.file) == 0) throw BadMessage("that is not the name of a shard");
  return tables_.Save(request);
}

std::vector<TableSpec> Shard::Specs() const {
  std::vector<TableSpec> specs;
  for (size_t i = 0; i < tables_.size(); ++i) specs.push_back(tables_[i].spec());
  return specs;
}

void Shard::Prefetch(Reader& body) {
  std::vector<Buffer<Key>> keys(tables_.size());
  for (size_t i = 0; i < tables_.size() && !tables_[i].spec().is_dense(); ++i) {
    keys[i].resize(body.GetCount(sizeof(Key)));
    body.Read(keys[i].data(), keys[i].size() * sizeof(Key));
  }
  tables_.ForEach([&](size_t i) { tables_[i].Prefetch(keys[i]); });
}

std::vector<Shard::Answer> Shard::Exchange(uint32_t rank, uint64_t request, Reader body) {
  if (rank >= workers_.size()) throw BadMessage("the tables are not open to this worker");
  Worker& worker = workers_[rank];
  if (worker.waiting) {  // It was asked by a process that has been replaced.
    worker.waiting.reset();
    pace_.Unhold(rank);
    if (!staleness_) pace_.Reach(rank, step_);
  }
  if (!body.Get<bool>()) {
    tables_.Relieve();
    return {{rank, request, Pull(worker, {}, body)}};
  }

  const auto step = body.Get<uint64_t>();
  const uint64_t last = pace_.StepOf(rank);
  if (step == 0 || step > last + 1 || (!staleness_ && step != last + 1))
    throw BadMessage(fmt::format("step {} cannot follow step {}", step, last));
  auto tally = Decode<Tally>(body);
  tally.stop += InterruptRequested() || tables_.status().reached_limit != 0 ? 1 : 0;
  const bool forgets_counts = body.Get<bool>();
  ReadPush(rank, body);
  for (size_t i = 0; forgets_counts && i < tables_.size(); ++i) tables_[i].ForgetCounts();
  worker.waiting = {request, step, tally, std::move(body)};

  std::vector<Answer> answers;
  staleness_ ? StepAlone(rank, answers) : StepTogether(rank, answers);
  return answers;
}

void Shard::ReadPush(uint32_t rank, Reader& body) {
  for (size_t i = 0; i < tables_.size(); ++i) {
    Touched& touched = workers_[rank].tables[i];
    const size_t count = touched.list.keys.size();
    touched.names = body.GetString();
    touched.list.names.assign(touched.names.empty() ? 0 : count, {});
    std::string_view names = touched.names;
    for (size_t k = 0; k < count && !names.empty(); ++k) {
      if (touched.rows[k] != kernels::kNoRow) continue;
      touched.list.names[k] = names.substr(0, names.find('\0'));
      names.remove_prefix(std::min(touched.list.names[k].size() + 1, names.size()));
    }

    touched.list.counts.assign(tables_[i].spec().storage.min_count > 1 ? count : 0, 0);
    for (size_t k = 0; k < touched.list.counts.size(); ++k) {
      if (touched.rows[k] == kernels::kNoRow) touched.list.counts[k] = body.Get<uint32_t>();
    }

    const size_t values = count * tables_[i].spec().width;
    if (body.GetCount(sizeof(float)) != values || touched.weights.rows != count)
      throw BadMessage("a push does not match the pull before it");
    MatrixBuffer& gradients = gradients_[staleness_ ? 0 : rank][i];
    gradients.Resize(count, tables_[i].spec().width);
    touched.gradients = gradients.view();
    body.Read(touched.gradients.data, values * sizeof(float));
    if (!kernels::AllFinite({touched.gradients.data, values}))
      throw BadMessage("a gradient is not finite");
  }
}

void Shard::Apply(std::span<Worker> workers, uint64_t step) {
  const auto apply = [&](size_t i, ThreadPool* pool) {
    if (workers.size() == 1) {
      Touched& touched = workers[0].tables[i];
      // Since this worker's pull, another may have made some of the rows, or they may have moved.
      if (touched.arrangement != tables_[i].arrangement() ||
          std::ranges::count(touched.rows, kernels::kNoRow) != 0) {
        tables_[i].Fetch(touched.list.keys, touched.rows.data());
      }
      if (workers_race()) {
        tables_[i].MergeLateSteps(touched.list.keys, touched.rows.data(), touched.weights,
                                  touched.gradients, step);
      }
      return tables_[i].Push(touched.list, touched.rows.data(), touched.gradients, step, pool);
    }
    thread_local MergedPush merged;
    merged.Clear();
    for (const Worker& worker : workers)
      merged.Add(worker.tables[i].list, worker.tables[i].gradients);
    merged.ApplyTo(tables_[i], step, pool);
  };
  // A table with most of the keys would leave the other threads idle, so all of them work on it.
  std::vector<size_t> keys(tables_.size());
  for (const Worker& worker : workers) {
    for (size_t i = 0; i < keys.size(); ++i) keys[i] += worker.tables[i].list.keys.size();
  }
  const size_t most = std::max(std::reduce(keys.begin(), keys.end()) / 2, Table::kKeysForAThread);
  tables_.ForEach([&](size_t i) {
    if (keys[i] <= most) apply(i, nullptr);
  });
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i] > most) pool_.ForEach(1, [&](size_t /*only*/) { apply(i, &pool_); });
  }
  step_ = std::max(step_, step);
  ++changes_;
  tables_.Relieve();
}

void Shard::StepTogether(uint32_t rank, std::vector<Answer>& answers) {
  pace_.Reach(rank, step_ + 1);
  if (pace_.slowest() == step_) return;
  Tally total;
  for (const Worker& worker : workers_) total += worker.waiting.value().tally;
  Apply(std::span(workers_).first(workers_with_lanes_), step_ + 1);
  for (uint32_t each = 0; each < workers_.size(); ++each)
    answers.push_back(AnswerWaiting(each, total));
}

void Shard::StepAlone(uint32_t rank, std::vector<Answer>& answers) {
  const Waiting& push = workers_[rank].waiting.value();
  // A worker that has restarted repeats steps until it has caught up with its former self.
  if (push.step > pace_.StepOf(rank)) {
    if (push.tally.examples != 0) Apply({&workers_[rank], 1}, push.step);
    step_ = std::max(step_, push.step);
    pace_.Reach(rank, push.step);
  }
  // No worker is past the next step, so all can meet there.
  if (push.tally.stop != 0 && push.step > stop_at_) stop_at_ = step_ + 1;
  if (push.tally.checkpoint != 0 && push.step > checkpoint_at_) checkpoint_at_ = step_ + 1;

  // At the end of a pass, each waits for the slowest.
  const uint64_t lead = push.tally.more != 0 ? staleness_.value() : 0;
  pace_.Hold(rank, push.step - std::min(lead, push.step));
  while (const std::optional<uint32_t> due = pace_.Release()) {
    const Waiting& waiting = workers_[*due].waiting.value();
    Tally tally = waiting.tally;
    tally.stop = waiting.step == stop_at_ ? 1 : 0;
    tally.checkpoint = waiting.step == checkpoint_at_ ? 1 : 0;
    answers.push_back(AnswerWaiting(*due, tally));
  }
}

Shard::Answer Shard::AnswerWaiting(uint32_t rank, const Tally& tally) {
  Waiting waiting = std::exchange(workers_[rank].waiting, std::nullopt).value();
  try {
    return {rank, waiting.request, Pull(workers_[rank], tally, waiting.pull)};
  } catch (const Error&) {
    // One worker's fault does not cost the others their answers.
    return {rank, waiting.request, ErrorReply()};
  }
}

Message Shard::Pull(Worker& worker, const Tally& tally, Reader& body) {
  // Should this pull fail, no push may follow it.
  for (Touched& touched : worker.tables) touched.weights = {};
  worker.reply = {};
  const Absent absent = body.Get<bool>() ? Absent::kInitial : Absent::kZero;
  Writer reply;
  Encode(tally, reply.Put(Status::kOk));
  Encode(tables_.status(), reply);
  const BucketRange buckets = tables_.buckets();
  std::vector<Fetch> fetches;
  for (size_t i = 0; i < tables_.size(); ++i) {
    Touched& touched = worker.tables[i];
    const bool fetched = body.Get<bool>();
    const size_t count = fetched ? body.GetCount(sizeof(Key)) : 0;
    touched.list.keys.resize(count);
    touched.rows.assign(count, kernels::kNoRow);
    body.Read(touched.list.keys.data(), count * sizeof(Key));
    if (buckets != BucketRange() && !std::ranges::all_of(touched.list.keys, [&](Key key) {
          return buckets.contains(BucketOf(key));
        })) {
      touched = {};
      throw BadMessage("a key belongs to another server");
    }
    if (!fetched) continue;
    const size_t width = tables_[i].spec().width;
    fetches.push_back({&tables_[i],
                       &touched,
                       {reply.Extend<float>(count * width).data(), count, width},
                       reply.Extend<uint8_t>(absent == Absent::kInitial ? count : 0)});
  }
  body.ExpectEnd();
  ReadRows(fetches, absent);
  for (const Fetch& fetch : fetches) {
    fetch.touched->arrangement = fetch.table->arrangement();
    fetch.touched->weights = fetch.weights;
  }
  return worker.reply = reply.Finish();
}

// Threads share a large table too, since they mostly wait for memory. One with rows on disk changes
// as it is read, so it stays with one thread.
void Shard::ReadRows(std::span<const Fetch> fetches, Absent absent) {
  struct Piece {
    const Fetch* fetch;
    size_t first;
    size_t count;
  };
  std::vector<Piece> pieces;
  for (const Fetch& fetch : fetches) {
    const size_t keys = fetch.weights.rows;
    const size_t most = fetch.table->spilled() == 0 ? Table::kKeysForAThread : keys;
    for (size_t first = 0; first < keys; first += most)
      pieces.push_back({&fetch, first, std::min(most, keys - first)});
  }
  // Last first: the dense tables are the largest pieces of work.
  pool_.ForEach(pieces.size(), [&](size_t task) {
    const auto [fetch, first, count] = pieces[pieces.size() - 1 - task];
    Table& table = *fetch->table;
    const std::span<const Key> keys(fetch->touched->list.keys.data() + first, count);
    uint32_t* rows = fetch->touched->rows.data() + first;
    table.spilled() == 0 ? table.Find(keys, rows) : table.Fetch(keys, rows);
    table.Pull(keys, rows, absent, fetch->weights.Rows(first, count));
    if (absent != Absent::kInitial) return;
    std::transform(rows, rows + count, &fetch->is_new[first],
                   [](uint32_t row) { return row == kernels::kNoRow; });
  });
}

}  // namespace rowmill
