#include "cluster/tables/step_service.h"

#include <algorithm>
#include <utility>

#include "base/os/interrupt.h"
#include "cluster/tables/table_messages.h"
#include "kernels/elementwise.h"

namespace rowmill::cluster {
namespace {

// The number of a step whose tables each count their own. See TableStore::Step.
constexpr uint64_t kUnnumbered = 0;

// Items are made as they are read, so a false count runs out of message before it runs out of
// memory.
template <class T>
T& ItemAt(std::deque<T>& items, size_t index) {
  return index < items.size() ? items[index] : items.emplace_back();
}

Buffer<uint32_t> PlacesWithoutRows(const store::PulledKeys& pulled) {
  Buffer<uint32_t> places;
  for (uint32_t i = 0; i < pulled.rows.size(); ++i) {
    if (pulled.rows[i] == kernels::kNoRow) places.push_back(i);
  }
  return places;
}

}  // namespace

StepService::StepService(store::LocalTableStore& store, uint64_t job, const JoinRequest& settings)
    : store_(store),
      job_(job),
      buckets_(settings.buckets),
      staleness_(settings.staleness),
      workers_(settings.workers),
      gradients_(staleness_ ? 1 : settings.workers),
      clock_(settings.workers, 0) {}

void StepService::StartAt(uint64_t step) {
  for (uint32_t rank = 0; rank < workers_.size(); ++rank) Withdraw(rank);
  step_ = step;
  dense_rows_.clear();
  clock_ = StalenessClock(static_cast<uint32_t>(workers_.size()), step);
  stop_at_ = checkpoint_at_ = 0;
}

void StepService::Withdraw(uint32_t rank) {
  std::erase_if(due_, [&](const Due& due) { return due.rank == rank; });
  if (!std::exchange(workers_[rank].waiting, std::nullopt)) return;
  --workers_waiting_;
  clock_.Unhold(rank);
}

std::vector<Answer> StepService::SetAway(uint32_t rank, bool is_away) {
  Withdraw(rank);
  if (std::exchange(workers_[rank].is_away, is_away)) --workers_away_;
  if (is_away) ++workers_away_;
  return staleness_ ? std::vector<Answer>() : StepTogether();
}

std::vector<Answer> StepService::Exchange(uint32_t rank, uint64_t request, bool has_step,
                                          Reader body) {
  Withdraw(rank);
  const bool is_recorded = body.Get<bool>();
  if (!has_step) return {{rank, request, Pull(rank, is_recorded, {}, body)}};

  PendingStep step{.request = request,
                   .number = body.Get<uint64_t>(),
                   .report = Decode<store::StepReport>(body),
                   .forgets_counts = body.Get<bool>(),
                   .is_recorded = is_recorded};
  step.body = std::move(body);
  // An async worker that has restarted repeats steps until it has caught up with its former self.
  const uint64_t last = staleness_ ? clock_.StepOf(rank) : step_;
  if (step.number > last + 1 ||
      (!staleness_ && step.number != kUnnumbered && step.number != last + 1))
    throw BadMessage(fmt::format("step {} cannot follow step {}", step.number, last));
  step.report.flags.stop |= InterruptRequested();
  ReadUpdates(rank, step);

  WorkerState& worker = workers_[rank];
  worker.waiting = std::move(step);
  ++workers_waiting_;
  if (std::exchange(worker.is_away, false)) --workers_away_;
  return staleness_ ? StepAlone(rank) : StepTogether();
}

std::vector<Answer> StepService::Commit(uint32_t rank, uint64_t request) {
  std::optional<Reader> body = std::exchange(workers_[rank].staged, std::nullopt);
  if (!body) throw BadMessage("there is no step to commit");
  return Exchange(rank, request, /*has_step=*/true, std::move(*body));
}

void StepService::CommitAll() {
  for (uint32_t rank = 0; rank < workers_.size(); ++rank) {
    if (workers_[rank].staged) Commit(rank, 0);
  }
}

void StepService::ReadUpdates(uint32_t rank, PendingStep& step) {
  WorkerState& worker = workers_[rank];
  Pulled& pulled = worker.pulled;
  Reader& in = step.body;
  const size_t count = in.GetCount(1);
  if (step.is_recorded && count != 0 && count != pulled.fetches.size())
    throw BadMessage("a push does not match the pull before it");
  for (size_t i = 0; i < count; ++i) {
    store::TableStore::Update& update = step.updates.emplace_back();
    update.table = ScopedName(job_, in.GetString());
    const bool is_dense = in.Get<bool>();
    if (is_dense && step.number == kUnnumbered)
      throw BadMessage("a dense table's step has no number");
    update.optimizer = GetOptimizer(in);
    Keys& keys = step.is_recorded ? pulled.keys[i] : ItemAt(worker.pushed_keys, i);
    if (!is_dense) update.list = &keys.list;
    if (!is_dense && step.is_recorded) {
      GetNamesAndCounts(in, PlacesWithoutRows(pulled.record[i]), keys.list, keys.names);
    } else if (!is_dense) {
      Decode(in, keys.list.keys);
      GetNamesAndCounts(in, keys.list, keys.names);
    }
    MatrixBuffer& gradients = ItemAt(gradients_[staleness_ ? 0 : rank], i);
    GetRows(in, gradients);
    update.gradients = gradients.view();

    const auto [rows, cols] = std::pair(update.gradients.rows, update.gradients.cols);
    if ((!is_dense && rows != keys.list.keys.size()) || cols == 0)
      throw BadMessage("the gradients do not match the keys");
    const auto follows = [&](const store::TableStore::Fetch& fetch) {
      return update.table == fetch.table && update.list == fetch.list &&
             update.gradients.rows == fetch.out.rows && update.gradients.cols == fetch.out.cols;
    };
    if (step.is_recorded && !follows(pulled.fetches[i]))
      throw BadMessage("a push does not match the pull before it");
    if (!kernels::AllFinite({update.gradients.data, rows * cols}))
      throw BadMessage("a gradient is not finite");
  }
}

std::vector<Answer> StepService::StepTogether() {
  if (workers_waiting_ == 0 || workers_waiting_ + workers_away_ < workers_.size()) return {};
  std::vector<uint32_t> ranks;
  for (uint32_t rank = 0; rank < workers_.size(); ++rank) {
    if (workers_[rank].waiting) ranks.push_back(rank);
  }
  store::TableStore::Reply reply;
  try {
    reply = ranks.size() == 1 ? ApplyOne(ranks[0]) : ApplySum(ranks);
  } catch (const std::exception&) {
    std::vector<Answer> answers;
    for (const uint32_t rank : ranks) {
      answers.push_back({rank, workers_[rank].waiting.value().request, ErrorReply()});
      Withdraw(rank);
    }
    return answers;
  }
  if (on_step) on_step(reply.report.stats);
  for (const uint32_t rank : ranks) MakeDue(rank, reply);
  return NextAnswer();
}

std::vector<Answer> StepService::StepAlone(uint32_t rank) {
  PendingStep& step = workers_[rank].waiting.value();
  if (step.number == kUnnumbered) {
    MakeDue(rank, ApplyOne(rank));
    return NextAnswer();
  }
  if (step.number > clock_.StepOf(rank)) {
    step.report = ApplyOne(rank).report;
    clock_.Reach(rank, step.number);
  }
  // No worker has taken step_ + 1 yet, so all can stop or checkpoint at that step.
  const store::ControlFlags flags = step.report.flags;
  if (flags.stop && step.number > stop_at_) stop_at_ = step_ + 1;
  if (flags.checkpoint && step.number > checkpoint_at_) checkpoint_at_ = step_ + 1;

  // At the end of a pass, each waits for the slowest. Before a stop, all catch up with the fastest,
  // so it may lead by no more steps than there is memory for.
  const uint64_t affordable = store_.StepsThatFit(step.updates) / workers_.size();
  const uint64_t lead = flags.more ? std::min(staleness_.value(), affordable) : 0;
  clock_.Hold(rank, step.number - std::min(lead, step.number));
  while (const std::optional<uint32_t> due = clock_.Release()) {
    const PendingStep& waiting = workers_[*due].waiting.value();
    store::TableStore::Reply reply{.report = waiting.report};
    reply.report.flags.stop = waiting.number == stop_at_;
    reply.report.flags.checkpoint = waiting.number == checkpoint_at_;
    MakeDue(*due, reply);
  }
  return NextAnswer();
}

store::TableStore::Reply StepService::ApplyOne(uint32_t rank) {
  const PendingStep& step = workers_[rank].waiting.value();
  Pulled& pulled = workers_[rank].pulled;
  // Other workers have taken steps since this one's pull.
  if (step.is_recorded && step.number != kUnnumbered && staleness_ && workers_.size() > 1) {
    store_.pool().ForEach("merge late steps", step.updates.size(), [&](size_t i) {
      store_.MergeLateSteps(pulled.fetches[i], pulled.record[i], gradients_[0][i].view(),
                            step.number);
    });
  }
  const store::TableStore::Step own{.updates = step.updates,
                                    .number = step.number,
                                    .report = step.report,
                                    .forgets_counts = step.forgets_counts};
  return Apply(own, step.is_recorded ? &pulled.record : nullptr);
}

store::TableStore::Reply StepService::ApplySum(const std::vector<uint32_t>& ranks) {
  store::TableStore::Step all{.number = workers_[ranks[0]].waiting.value().number};
  std::map<std::string_view, size_t> places;
  std::vector<std::vector<store::TableStore::Update>> parts;
  for (const uint32_t rank : ranks) {
    const PendingStep& step = workers_[rank].waiting.value();
    all.report += step.report;
    all.forgets_counts |= step.forgets_counts;
    for (const store::TableStore::Update& update : step.updates) {
      const auto [place, is_first] = places.try_emplace(update.table, parts.size());
      if (is_first) parts.emplace_back();
      parts[place->second].push_back(update);
      const store::TableStore::Update& first = parts[place->second][0];
      if (update.gradients.cols != first.gradients.cols ||
          (update.list == nullptr) != (first.list == nullptr) ||
          (update.list == nullptr && update.gradients.rows != first.gradients.rows)) {
        throw BadMessage("the workers' tables differ in shape");
      }
    }
  }
  merged_.resize(std::max(merged_.size(), parts.size()));
  std::vector<store::TableStore::Update> sums(parts.size());
  size_t all_rows = 1;
  for (const auto& part : parts) all_rows += part[0].gradients.rows;
  // Each table gets threads in proportion to its rows.
  const auto threads_for = [&](size_t i) {
    return static_cast<size_t>(store_.pool().size()) * parts[i][0].gradients.rows / all_rows;
  };
  store_.pool().ForEach("sum workers", parts.size(), [&](size_t task) {
    const size_t i = parts.size() - 1 - task;  // Dense tables come last, and take longest.
    sums[i] =
        parts[i].size() == 1 ? parts[i][0] : merged_[i].Of(parts[i], store_.pool(), threads_for(i));
  });
  all.updates = sums;
  return Apply(all, nullptr);
}

store::TableStore::Reply StepService::Apply(const store::TableStore::Step& step,
                                            store::PullRecord* record) {
  dense_rows_.clear();
  store::TableStore::Reply reply = store_.Exchange(&step, {}, record);
  step_ = std::max(step_, step.number);
  return reply;
}

void StepService::MakeDue(uint32_t rank, const store::TableStore::Reply& reply) {
  due_.push_back({.rank = rank,
                  .step = std::exchange(workers_[rank].waiting, std::nullopt).value(),
                  .reply = reply});
  --workers_waiting_;
}

std::vector<Answer> StepService::NextAnswer() {
  if (due_.empty()) return {};
  Due due = std::move(due_.front());
  due_.pop_front();
  Answer answer{.rank = due.rank, .request = due.step.request};
  try {
    answer.reply = Pull(due.rank, due.step.is_recorded, due.reply, due.step.body);
  } catch (const std::exception&) {
    answer.reply = ErrorReply();  // One worker's fault does not cost the others their answers.
  }
  return {std::move(answer)};
}

void StepService::ReadFetches(Reader& body, std::vector<store::TableStore::Fetch>& fetches,
                              std::deque<Keys>& keys) const {
  for (size_t i = 0, count = body.GetCount(1); i < count; ++i) {
    store::TableStore::Fetch& fetch = fetches.emplace_back();
    fetch.table = ScopedName(job_, body.GetString());
    const bool is_dense = body.Get<bool>();
    fetch.absent = body.Get<bool>() ? table::Absent::kZero : table::Absent::kInitial;
    fetch.out.cols = body.Get<uint64_t>();
    table::KeyList& list = ItemAt(keys, i).list;
    if (is_dense) {
      list.keys.clear();
      fetch.out.rows = body.Get<uint64_t>();
      store_.FindDense(fetch.table, fetch.out);  // Before room is made for so many rows.
      continue;
    }
    Decode(body, list.keys);
    fetch.list = &list;
    fetch.out.rows = list.keys.size();
    const auto is_own = [&](table::Key key) { return buckets_.contains(table::BucketOf(key)); };
    if (buckets_ != table::BucketRange() && !std::ranges::all_of(list.keys, is_own))
      throw BadMessage("a key belongs to another server");
  }
  body.ExpectEnd();
}

// The rows are gathered straight into the reply.
Message StepService::Pull(uint32_t rank, bool is_recorded, store::TableStore::Reply head,
                          Reader& body) {
  Pulled unrecorded;
  Pulled& pulled = is_recorded ? workers_[rank].pulled : unrecorded;
  // Should this pull fail, no push may follow it.
  std::vector<store::TableStore::Fetch> fetches = std::exchange(pulled.fetches, {});
  fetches.clear();
  pulled.reply = {};
  ReadFetches(body, fetches, pulled.keys);

  if (is_recorded) head.status = store_.Status();
  for (store::TableStore::EvictingTable& each : head.evicting)
    each.table = UnscopedName(each.table);
  // The sparse tables come first.
  const std::span sparse(fetches.begin(),
                         std::ranges::find(fetches, nullptr, &store::TableStore::Fetch::list));
  size_t bytes = 0;
  for (const store::TableStore::Fetch& fetch : sparse) {
    if (fetch.out.cols == 0 || fetch.out.cols > table::TableSpec::kMaxWidth)
      throw BadMessage("the width is out of range");
    bytes += fetch.out.rows * fetch.out.cols * sizeof(float);
  }
  Writer reply;
  Encode(head, reply.Put(Status::kOk));
  reply.Reserve(bytes);
  for (store::TableStore::Fetch& fetch : sparse) {
    const auto [rows, width] = std::pair(fetch.out.rows, fetch.out.cols);
    fetch.out = {reply.Extend<float>(rows * width).data(), rows, width};
  }
  store_.Exchange(nullptr, sparse, is_recorded ? &pulled.record : nullptr);
  for (store::TableStore::Fetch& fetch : std::span(fetches).subspan(sparse.size()))
    reply.Append(DenseRows(fetch));
  if (!is_recorded) return reply.Finish();

  // The worker is told which keys had no row, so that its push brings only their names and counts.
  pulled.record.resize(fetches.size());
  size_t keys = 0;
  for (const store::TableStore::Fetch& fetch : sparse) keys += fetch.out.rows;
  uint8_t* is_new = reply.Extend<uint8_t>(keys).data();
  for (size_t i = 0; i < sparse.size(); ++i) {
    is_new = std::ranges::transform(pulled.record[i].rows, is_new, [](uint32_t row) {
               return row == kernels::kNoRow;
             }).out;
  }
  pulled.fetches = std::move(fetches);
  return pulled.reply = reply.Finish();
}

Message StepService::DenseRows(store::TableStore::Fetch& fetch) {
  if (fetch.list != nullptr) throw BadMessage("a sparse table follows a dense one");
  const ConstMatrix weights = store_.FindDense(fetch.table, fetch.out).weights();
  const auto [found, is_first] = dense_rows_.try_emplace(fetch.table);
  SharedRows& shared = found->second;
  if (is_first) {
    Writer writer;
    shared.rows = {writer.Extend<float>(weights.rows * weights.cols).data(), weights.rows,
                   weights.cols};
    kernels::Copy(weights, shared.rows);
    shared.message = writer.Finish();
  }
  fetch.out = shared.rows;
  return shared.message;
}

void StepService::Prefetch(Reader& body) {
  Pulled next;
  ReadFetches(body, next.fetches, next.keys);
  store_.Prefetch(next.fetches);
}

}  // namespace rowmill::cluster
