#include "store/local_table_store.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"
#include "kernels/elementwise.h"

namespace rowmill::store {
namespace {

// With the index and the name.
size_t RoughBytes(ConstMatrix rows) { return rows.rows * (rows.cols * 3 * sizeof(float) + 40); }

TableStore::Contents ContentsOf(const table::Savable& table, size_t count, bool state) {
  TableStore::Contents contents;
  MatrixBuffer& values = state ? contents.state : contents.weights;
  values.Resize(count, state ? table.spec().state_width() : table.spec().width);
  const table::RowParts parts{.keys = true, .names = true, .weights = !state, .state = state};
  table.Whole().scan(parts, [&](const table::RowPiece& rows) {
    const Matrix out = values.view().Rows(contents.ids.size(), rows.count);
    for (size_t i = 0; i < rows.count; ++i)
      std::copy_n((state ? rows.state : rows.weights)[i], out.cols, out[i]);
    contents.ids.Append(rows.list);
  });
  return contents;
}

void WriteDense(const std::string& name, const TableStore::Edit& edit, table::DenseTable& dense) {
  if (edit.list != nullptr && edit.list->keys.empty()) return;
  if (edit.list == nullptr || edit.weights.cols != dense.spec().width ||
      edit.state.cols != dense.spec().state_width()) {
    throw InputError("table '{}' is dense, and takes only whole rows", Printable(name));
  }
  dense.Restore({.count = edit.list->keys.size(),
                 .list = *edit.list,
                 .weights = edit.weights,
                 .state = edit.state});
}

}  // namespace

void LocalTableStore::Entry::Pull(const Fetch& fetch, PulledKeys* recorded, ThreadPool& pool) {
  const std::span<const table::Key> keys = fetch.list->keys;
  PulledKeys& pulled = recorded != nullptr ? *recorded : last_pull;
  pulled.version = 0;  // Until its rows have been found.
  pulled.rows.resize(keys.size());
  // A table with rows on disk changes as it is read, so only one thread may look them up.
  const bool has_spilled = table.spilled() != 0;
  if (has_spilled) table.Fetch(keys, pulled.rows.data());
  pool.ForEachRange(
      "pull rows", keys.size(), table.keys_for_a_thread(), [&](size_t first, size_t count) {
        uint32_t* rows = pulled.rows.data() + first;
        if (!has_spilled) table.Find(keys.subspan(first, count), rows);
        table.Pull(keys.subspan(first, count), rows, fetch.absent, fetch.out.Rows(first, count));
      });
  if (recorded == nullptr) {
    if (fetch.absent == table::Absent::kZero) return;  // No push follows.
    last_keys.resize(keys.size());
    std::ranges::copy(keys, last_keys.data());
  }
  pulled.arrangement = table.arrangement();
  pulled.version = version;
}

uint32_t* LocalTableStore::Entry::RowsOf(const Buffer<table::Key>& keys, PulledKeys* recorded,
                                         ThreadPool& pool) {
  PulledKeys& pulled = recorded != nullptr ? *recorded : last_pull;
  const bool has_keys = recorded != nullptr ? pulled.rows.size() == keys.size() : last_keys == keys;
  // Since the pull, rows may have moved, or another worker may have made those that were absent.
  const bool is_current =
      has_keys && pulled.version >= first_version && pulled.arrangement == table.arrangement() &&
      (pulled.version == version || std::ranges::count(pulled.rows, kernels::kNoRow) == 0);
  if (is_current) return pulled.rows.data();
  pulled.version = 0;
  pulled.rows.resize(keys.size());
  if (table.spilled() != 0) {
    table.Fetch(keys, pulled.rows.data());
  } else {
    pool.ForEachRange(
        "find rows", keys.size(), table.keys_for_a_thread(), [&](size_t first, size_t count) {
          table.Find(std::span(keys).subspan(first, count), pulled.rows.data() + first);
        });
  }
  return pulled.rows.data();
}

LocalTableStore::Entry& LocalTableStore::Find(const std::string& table, size_t width) {
  const auto found = entries_.find(table);
  if (found == entries_.end()) throw InputError("there is no table '{}'", Printable(table));
  const size_t own = found->second.table.spec().width;
  if (width != 0 && width != own)
    throw InputError("table '{}' has rows of width {}, not {}", Printable(table), own, width);
  return found->second;
}

table::DenseTable& LocalTableStore::FindDense(const std::string& table, ConstMatrix shape) {
  const auto found = dense_.find(table);
  if (found == dense_.end() || found->second.weights().rows != shape.rows ||
      found->second.weights().cols != shape.cols) {
    throw InputError("there is no dense table '{}' of {} x {}", Printable(table), shape.rows,
                     shape.cols);
  }
  return found->second;
}

template <class Visit>
auto LocalTableStore::With(const std::string& table, const Visit& use) {
  const std::shared_lock using_tables(gate_);
  Entry& entry = Find(table);
  const std::lock_guard lock(entry.mutex);
  return use(entry);
}

void LocalTableStore::Use(const std::string& table, FunctionRef<void(table::Table&)> use) {
  With(table, [&](Entry& entry) { use(entry.table); });
}

LocalTableStore::Entry& LocalTableStore::Make(const std::string& name,
                                              const table::TableSpec& spec) {
  entries_.erase(name);  // First, so that the old and the new are never in memory together.
  Entry& entry = entries_.try_emplace(name, spec, ++versions_).first->second;
  entry.table.Attach(guard_.disk());
  return entry;
}

void LocalTableStore::NoteChange(const std::string& name, Entry& entry) {
  entry.version = ++versions_;
  entry.ages.reset();
  if (!IsPrivateName(name)) ++changes_;
}

std::vector<table::Table*> LocalTableStore::AllTables() {
  std::vector<table::Table*> tables;
  tables.reserve(entries_.size());
  for (auto& [name, entry] : entries_) tables.push_back(&entry.table);
  return tables;
}

void LocalTableStore::EnforceMemoryLimit() {
  const std::unique_lock alone(gate_);
  reached_limit_ = guard_.EnforceLimit(AllTables(), pool_);
  room_ = guard_.room();
  allowance_ = static_cast<int64_t>(reached_limit_ == 0 ? guard_.slack() : 0);
}

void LocalTableStore::LookAhead(uint64_t step) {
  constexpr uint64_t kPlenty = uint64_t{2} << 30;
  if (step % table::PagesAhead::kStepsBetweenLooks != 0 || pool_.size() < 3 ||
      guard_.disk() != nullptr || room_ < kPlenty) {
    return;
  }
  const std::unique_lock alone(gate_);
  pages_ahead_.Look(AllTables(), pool_);
}

uint64_t LocalTableStore::StepsThatFit(std::span<const Update> updates) const {
  uint64_t bytes = 1;
  for (const Update& update : updates) {
    if (update.list != nullptr) bytes += RoughBytes(update.gradients);
  }
  return room_ / bytes;
}

// The guard needs all the tables to itself, so it is not asked for every call.
void LocalTableStore::MakeRoom(size_t bytes, bool is_change) {
  if ((allowance_ -= static_cast<int64_t>(bytes)) > 0) return;
  EnforceMemoryLimit();
  if (const uint64_t limit = reached_limit_; limit != 0 && is_change) {
    throw Error(
        "the tables have reached the memory limit of {}, and were not changed. They can still be "
        "saved. Raise the limit, or give a folder to spill to",
        FormatBytes(limit));
  }
}

void LocalTableStore::Limit(const table::MemoryPolicy& memory) {
  const std::unique_lock alone(gate_);
  const std::vector<table::Table*> tables = AllTables();
  if (std::ranges::any_of(tables, &table::Table::can_spill))
    throw InputError("tables already spill, so their memory limit cannot change while they live");
  guard_ = table::MemoryGuard(memory);
  allowance_ = 0;
  for (table::Table* table : tables) table->Attach(guard_.disk());
}

void LocalTableStore::ShareOut(const char* name, size_t tables,
                               FunctionRef<ConstMatrix(size_t)> rows_of,
                               FunctionRef<void(size_t)> body) {
  std::vector<std::pair<size_t, size_t>> order(tables);
  for (size_t i = 0; i < tables; ++i) order[i] = {rows_of(i).rows * rows_of(i).cols, i};
  if (pool_.size() > 1) std::ranges::sort(order, std::greater());
  pool_.ForEach(name, tables, [&](size_t task) { body(order[task].second); });
}

void LocalTableStore::Open(const table::TableSpec& spec, bool leads) {
  const std::unique_lock alone(gate_);
  if (entries_.contains(spec.name)) {
    const table::Table& table = Find(spec.name, spec.width).table;
    if (!leads || table.step() != 0 || table.size() != 0) return;
  }
  NoteChange(spec.name, Make(spec.name, spec));
}

void LocalTableStore::Drop(const std::string& table) {
  const std::unique_lock alone(gate_);
  entries_.erase(table);
  dense_.erase(table);
}

TableStore::Description LocalTableStore::Describe(const std::string& table) {
  if (const std::shared_lock using_tables(gate_); dense_.contains(table)) {
    const table::DenseTable& dense = dense_.at(table);
    return {.spec = dense.spec(), .rows = dense.weights().rows, .step = dense_step_};
  }
  return With(table, [](const Entry& entry) {
    return Description{entry.table.spec(), entry.table.size(), entry.table.step()};
  });
}

TableStore::Reply LocalTableStore::Exchange(const Step* step, std::span<const Fetch> fetches,
                                            PullRecord* record) {
  if (prefetch_) std::exchange(prefetch_, {}).Wait();
  Reply reply;
  bool has_pulled = false;
  if (step != nullptr) {
    for (const Update& update : step->number == 0 ? step->updates : std::span<const Update>())
      MakeRoom(RoughBytes(update.gradients), true);
    // A table is pulled from straight after its update, while it is in the cache, unless the pulled
    // rows might then be spilled.
    has_pulled = record != nullptr && guard_.disk() == nullptr &&
                 std::ranges::equal(step->updates, fetches, {}, &Update::table, &Fetch::table);
    reply.report = step->report;
    Apply(*step, has_pulled ? fetches : std::span<const Fetch>(), record, reply);
  }
  if (step != nullptr && step->number != 0) {
    EnforceMemoryLimit();
    reply.report.flags.stop |= reached_limit_ != 0;
    LookAhead(step->number);
  } else {
    for (const Fetch& fetch : fetches) MakeRoom(RoughBytes(fetch.out), false);
  }
  if (!has_pulled) PullAll(fetches, record);
  if (record != nullptr) reply.status = Status();
  return reply;
}

void LocalTableStore::Apply(const Step& step, std::span<const Fetch> fetches, PullRecord* record,
                            Reply& reply) {
  const std::span<const Update> updates = step.updates;
  ROWMILL_CHECK(record == nullptr || updates.empty() || record->size() == updates.size());
  const std::shared_lock using_tables(gate_);
  // Nothing changes unless every table is there.
  std::vector<Entry*> entries(updates.size());
  for (size_t i = 0; i < updates.size(); ++i) {
    const Update& update = updates[i];
    if (update.list == nullptr) {
      FindDense(update.table, update.gradients);
      dense_step_ = std::max(dense_step_, step.number);
      ++changes_;
      continue;
    }
    ROWMILL_CHECK(update.gradients.cols != 0 && update.gradients.rows == update.list->keys.size());
    entries[i] = &Find(update.table, update.gradients.cols);
  }
  std::mutex replying;
  const auto rows_of = [&](size_t i) { return updates[i].gradients; };
  ShareOut("step table", updates.size(), rows_of, [&](size_t i) {
    const Update& update = updates[i];
    if (update.list == nullptr) {
      table::DenseTable& dense = FindDense(update.table, update.gradients);
      pool_.ForEachRange("update rows", update.gradients.rows, dense.rows_for_a_thread(),
                         [&](size_t first, size_t count) {
                           dense.Push(first, update.gradients.Rows(first, count), step.number);
                         });
      if (!fetches.empty()) PullOne(fetches[i], &(*record)[i]);
      return;
    }
    Entry& entry = *entries[i];
    table::Table& table = entry.table;
    PulledKeys* recorded = record != nullptr ? &(*record)[i] : nullptr;
    const std::lock_guard lock(entry.mutex);
    if (update.optimizer) {
      table::TableSpec spec = table.spec();
      spec.optimizer = *update.optimizer;
      table.Respecify(std::move(spec));
    }
    if (step.forgets_counts) table.ForgetCounts();
    table.Push(*update.list, entry.RowsOf(update.list->keys, recorded, pool_), update.gradients,
               step.number != 0 ? step.number : table.step() + 1, pool_);
    NoteChange(update.table, entry);
    if (!fetches.empty()) entry.Pull(fetches[i], recorded, pool_);

    const table::Eviction& eviction = table.spec().storage.eviction;
    if (step.number != 0 || !eviction.is_on()) return;
    const std::lock_guard one_at_a_time(replying);
    reply.evicting.push_back(
        {.table = update.table, .step = table.step(), .rows = table.size(), .eviction = eviction});
  });
}

void LocalTableStore::PullAll(std::span<const Fetch> fetches, PullRecord* record) {
  // A server pushes and pulls in separate calls. Keeping the entries keeps their memory.
  if (record != nullptr && !fetches.empty()) record->resize(fetches.size());
  const std::shared_lock using_tables(gate_);
  const auto rows_of = [&](size_t i) -> ConstMatrix { return fetches[i].out; };
  ShareOut("pull table", fetches.size(), rows_of,
           [&](size_t i) { PullOne(fetches[i], record != nullptr ? &(*record)[i] : nullptr); });
}

void LocalTableStore::PullOne(const Fetch& fetch, PulledKeys* recorded) {
  if (fetch.list == nullptr) {
    if (recorded != nullptr) recorded->rows.clear();
    return kernels::Copy(FindDense(fetch.table, fetch.out).weights(), fetch.out);
  }
  ROWMILL_CHECK(fetch.out.rows == fetch.list->keys.size() && fetch.out.cols != 0);
  Entry& entry = Find(fetch.table, fetch.out.cols);
  const std::lock_guard lock(entry.mutex);
  entry.Pull(fetch, recorded, pool_);
}

void LocalTableStore::MergeLateSteps(const Fetch& seen, PulledKeys& pulled, Matrix gradients,
                                     uint64_t step) {
  const std::shared_lock using_tables(gate_);
  if (seen.list == nullptr)
    return FindDense(seen.table, gradients).MergeLateSteps(seen.out, gradients, step);
  Entry& entry = Find(seen.table, gradients.cols);
  const std::lock_guard lock(entry.mutex);
  const Buffer<table::Key>& keys = seen.list->keys;
  entry.table.MergeLateSteps(keys, entry.RowsOf(keys, &pulled, pool_), seen.out, gradients, step);
  pulled.arrangement = entry.table.arrangement();
  pulled.version = entry.version;
}

void LocalTableStore::Prefetch(std::span<const Fetch> fetches) {
  std::vector<std::pair<std::string, Buffer<table::Key>>> wanted;
  for (const Fetch& fetch : fetches) {
    if (fetch.list != nullptr) wanted.emplace_back(fetch.table, fetch.list->keys);
  }
  auto bring_back = [this, wanted = std::move(wanted)] {
    pool_.ForEach("fetch table", wanted.size(), [&](size_t i) {
      With(wanted[i].first, [&](Entry& entry) { entry.table.Prefetch(wanted[i].second); });
    });
  };
  if (pool_.size() == 1) return bring_back();
  prefetch_ = pool_.Start("prefetch spilled rows", std::move(bring_back));
}

TableStatus LocalTableStore::Status() {
  const std::shared_lock using_tables(gate_);
  TableStatus status{.reached_limit = reached_limit_};
  for (auto& [name, entry] : entries_) {
    const std::lock_guard lock(entry.mutex);
    const table::Table& table = entry.table;
    const bool has_counts = table.spec().optimizer.rule == kernels::Rule::kCount;
    if (!has_counts) status.rows += table.size();
    if (table.spec().storage.eviction.is_on())
      (has_counts ? status.evictable_counts : status.evictable_rows) += table.size();
    status.spilled_rows += table.spilled();
  }
  for (const std::future<void>& synced : synced_) {
    if (synced.wait_for(std::chrono::seconds(0)) == std::future_status::timeout)
      status.unsynced_saves = 1;
  }
  return status;
}

table::AgeCounts LocalTableStore::Ages(std::span<const std::string> tables) {
  table::AgeCounts all;
  std::mutex adding;
  pool_.ForEach("count ages", tables.size(), [&](size_t i) {
    With(tables[i], [&](Entry& entry) {
      if (!entry.table.spec().storage.eviction.is_on()) return;
      if (entry.ages == nullptr)
        entry.table.CountAges(*(entry.ages = std::make_unique<table::AgeCounts>()));
      const std::lock_guard lock(adding);
      all += *entry.ages;
    });
  });
  return all;
}

void LocalTableStore::Evict(std::span<const std::string> tables, table::Age cutoff) {
  pool_.ForEach("evict", tables.size(), [&](size_t i) {
    With(tables[i], [&](Entry& entry) {
      if (entry.table.spec().storage.eviction.is_on()) entry.table.Evict(cutoff);
    });
  });
}

void LocalTableStore::Write(const std::string& table, const Edit& edit) {
  Validate(table, edit);
  MakeRoom(RoughBytes(edit.weights), edit.list != nullptr);
  const std::shared_lock using_tables(gate_);
  if (dense_.contains(table)) return WriteDense(table, edit, dense_.at(table));
  Entry& entry = Find(table, edit.weights.cols);
  const std::lock_guard lock(entry.mutex);
  table::TableSpec spec = entry.table.spec();
  spec.initializer = edit.initializer.value_or(spec.initializer);
  spec.optimizer = edit.optimizer.value_or(spec.optimizer);
  if (spec.initializer.random_width > spec.width ||
      (edit.state.cols != 0 && edit.state.cols != spec.state_width())) {
    throw InputError("table '{}': the state or the initializer does not fit {} on rows of width {}",
                     Printable(table), spec.optimizer.name(), spec.width);
  }
  entry.table.Respecify(std::move(spec));
  if (edit.step) entry.table.set_step(*edit.step);
  NoteChange(table, entry);
  if (edit.list == nullptr) return;
  if (edit.drops_other_rows) entry.table.KeepOnly(edit.list->keys);
  entry.table.Assign(*edit.list, edit.weights, edit.state);
}

TableStore::Contents LocalTableStore::Read(const std::string& table, bool state) {
  if (const std::shared_lock using_tables(gate_); dense_.contains(table))
    return ContentsOf(dense_.at(table), dense_.at(table).weights().rows, state);
  return With(table, [&](const Entry& entry) {
    return ContentsOf(entry.table, entry.table.size(), state);
  });
}

void LocalTableStore::HoldOnly(table::BucketRange buckets) {
  const std::unique_lock alone(gate_);
  if (buckets != buckets_ && !(entries_.empty() && dense_.empty())) {
    throw InputError(
        "its tables were split among other servers. List the same servers in the same order");
  }
  buckets_ = buckets;
}

std::vector<std::string> LocalTableStore::Names() {
  const std::shared_lock using_tables(gate_);
  std::vector<std::string> names;
  names.reserve(entries_.size() + dense_.size());
  for (const auto& entry : entries_) names.push_back(entry.first);
  for (const auto& entry : dense_) names.push_back(entry.first);
  return names;
}

void LocalTableStore::AfterFork(bool in_child) {
  if (guard_.disk() != nullptr) guard_.disk()->AfterFork();
  // The lock remembers which thread took it, and the child's thread is another.
  if (in_child) {
    std::construct_at(&gate_);
  } else {
    gate_.unlock();
  }
}

}  // namespace rowmill::store
