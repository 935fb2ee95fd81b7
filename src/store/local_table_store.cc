#include "store/local_table_store.h"

#include <algorithm>
#include <exception>
#include <memory>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "store/shard_writer.h"

namespace rowmill {
namespace {

void Copy(ConstMatrix from, MatrixBuffer& to) {
  to.Resize(from.rows, from.cols);
  for (size_t i = 0; i < from.rows; ++i) std::copy_n(from[i], from.cols, to.view()[i]);
}

// A table with those of `table`'s rows that are in `list`.
Table OnlyThese(const Table& table, const KeyList& list) {
  Table kept(table.spec());
  Buffer<uint32_t> rows(list.keys.size());
  table.Find(list.keys, rows.data());
  std::vector<bool> taken(table.size());
  KeyList one{Buffer<Key>(1), Buffer<std::string_view>(1)};
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == kernels::kNoRow || taken[rows[i]]) continue;
    taken[rows[i]] = true;
    one.keys[0] = list.keys[i];
    one.names[0] = IdList::IdAt(list, i).name;
    kept.Restore(one, table.weights().Rows(rows[i], 1), table.state().Rows(rows[i], 1));
  }
  return kept;
}

void Rename(Table& table, const std::string& name) {
  TableSpec spec = table.spec();
  spec.name = name;
  table.Respecify(std::move(spec));
}

}  // namespace

void LocalTableStore::Entry::Locate(const Buffer<Key>& wanted) {
  if (keys == wanted) return;
  keys.resize(wanted.size());
  rows.resize(wanted.size());
  std::ranges::copy(wanted, keys.data());
  table.Find(keys, rows.data());
}

LocalTableStore::Entry& LocalTableStore::Find(const std::string& table, size_t width) {
  const auto found = entries_.find(table);
  if (found == entries_.end()) throw InputError("there is no table '{}'", Printable(table));
  const size_t own = found->second.table.spec().width;
  if (width != 0 && width != own)
    throw InputError("table '{}' has rows of width {}, not {}", Printable(table), own, width);
  return found->second;
}

void LocalTableStore::ForEach(size_t count, FunctionRef<void(size_t)> body) {
  if (pool_ != nullptr) return pool_->ForEach(count, body);
  for (size_t i = 0; i < count; ++i) body(i);
}

void LocalTableStore::Open(const TableSpec& spec, bool leads) {
  const std::unique_lock alone(gate_);
  if (entries_.try_emplace(spec.name, spec).second) NoteChange(spec.name);
  Entry& entry = Find(spec.name, spec.width);
  if (leads && entry.step == 0 && entry.table.size() == 0) entry.table.Respecify(spec);
}

void LocalTableStore::Drop(const std::string& table) {
  const std::unique_lock alone(gate_);
  entries_.erase(table);
}

TableStore::Description LocalTableStore::Describe(const std::string& table) {
  const std::shared_lock using_tables(gate_);
  Entry& entry = Find(table);
  const std::lock_guard lock(entry.mutex);
  return {entry.table.spec(), entry.table.size(), entry.step};
}

void LocalTableStore::Pull(std::span<const Fetch> fetches) {
  const std::shared_lock using_tables(gate_);
  ForEach(fetches.size(), [&](size_t i) {
    const auto& [table, list, absent, out] = fetches[i];
    ROWMILL_CHECK(out.rows == list->keys.size() && out.cols != 0);
    Entry& entry = Find(table, out.cols);
    const std::lock_guard lock(entry.mutex);
    entry.Locate(list->keys);
    entry.table.Pull(list->keys, entry.rows.data(), absent, out);
  });
}

void LocalTableStore::Push(std::span<const Update> updates) {
  const std::shared_lock using_tables(gate_);
  for (const Update& update : updates) {
    ROWMILL_CHECK(update.gradients.cols != 0);
    Find(update.table, update.gradients.cols);
    Validate(update);
  }
  ForEach(updates.size(), [&](size_t i) {
    const auto& [table, optimizer, list, gradients] = updates[i];
    Entry& entry = Find(table);
    const std::lock_guard lock(entry.mutex);
    TableSpec spec = entry.table.spec();
    spec.optimizer = optimizer;
    entry.table.Respecify(std::move(spec));
    entry.Locate(list->keys);
    entry.table.Push(*list, entry.rows.data(), gradients, ++entry.step);
    NoteChange(table);
  });
}

void LocalTableStore::Write(const std::string& table, const Edit& edit) {
  Validate(table, edit);
  const std::shared_lock using_tables(gate_);
  Entry& entry = Find(table, edit.weights.cols);
  const std::lock_guard lock(entry.mutex);
  TableSpec spec = entry.table.spec();
  spec.initializer = edit.initializer.value_or(spec.initializer);
  spec.optimizer = edit.optimizer.value_or(spec.optimizer);
  if (spec.initializer.random_width > spec.width ||
      (edit.state.cols != 0 && edit.state.cols != spec.state_width())) {
    throw InputError("table '{}': the state or the initializer does not fit {} on rows of width {}",
                     Printable(table), spec.optimizer.name(), spec.width);
  }
  entry.table.Respecify(std::move(spec));
  entry.step = edit.step.value_or(entry.step);
  NoteChange(table);
  if (edit.list == nullptr) return;
  entry.keys.clear();
  entry.rows.clear();
  if (edit.drops_other_rows) entry.table = OnlyThese(entry.table, *edit.list);
  entry.table.Assign(*edit.list, edit.weights, edit.state);
}

TableStore::Contents LocalTableStore::Read(const std::string& table, bool state) {
  const std::shared_lock using_tables(gate_);
  Entry& entry = Find(table);
  const std::lock_guard lock(entry.mutex);
  Contents contents;
  Buffer<Key> keys(entry.table.size());
  entry.table.KeysOfRows(0, keys);
  const std::string_view names = entry.table.names();
  contents.ids.AppendPacked(keys, names.size() == keys.size() ? "" : names);
  state ? Copy(entry.table.state(), contents.state) : Copy(entry.table.weights(), contents.weights);
  return contents;
}

ShardInfo LocalTableStore::SaveShard(std::span<const Naming> tables, const std::string& folder,
                                     const std::string& file) {
  const std::unique_lock alone(gate_);
  std::set<const Entry*> distinct;
  for (const Naming& naming : tables) {
    if (!distinct.insert(&Find(naming.table)).second)
      throw InputError("table '{}' is listed twice", Printable(naming.table));
  }
  // The writer takes tables that lie side by side, so they are lent to a list.
  std::vector<Table> lent;
  lent.reserve(tables.size());
  for (const auto& [table, saved_as] : tables)
    Rename(lent.emplace_back(std::move(Find(table).table)), saved_as);
  ShardInfo shard;
  std::exception_ptr failure;
  try {
    shard = WriteShard(files_, folder, file, lent, buckets_);
  } catch (...) {
    failure = std::current_exception();
  }
  for (size_t i = 0; i < tables.size(); ++i)
    Rename(Find(tables[i].table).table = std::move(lent[i]), tables[i].table);
  if (failure) std::rethrow_exception(failure);
  return shard;
}

void LocalTableStore::Load(std::span<const Naming> tables, const TableIndex& from) {
  const std::unique_lock alone(gate_);
  const std::vector<TableSpec>& specs = from.saved.specs;
  std::vector<size_t> places;
  for (const auto& [table, saved_as] : tables) {
    const auto spec = std::ranges::find(specs, saved_as, &TableSpec::name);
    if (spec == specs.end())
      throw InputError("{}: there is no table '{}'", from.saved.folder, Printable(saved_as));
    if (entries_.contains(table)) Find(table, spec->width);
    places.push_back(static_cast<size_t>(spec - specs.begin()));
  }
  const SnapshotReader reader(files_, from.saved, buckets_);
  for (size_t i = 0; i < tables.size(); ++i) {
    TableSpec spec = specs[places[i]];
    spec.name = tables[i].table;
    entries_.erase(spec.name);  // First, so that the old and the new are never in memory together.
    Entry& entry = entries_.try_emplace(spec.name, spec).first->second;
    entry.step = from.steps.at(places[i]);
    reader.Load(places[i], entry.table);
    NoteChange(spec.name);
  }
}

void LocalTableStore::HoldOnly(BucketRange buckets) {
  const std::unique_lock alone(gate_);
  if (buckets != buckets_ && !entries_.empty()) {
    throw InputError(
        "its tables were split among other servers. List the same servers in the same order");
  }
  buckets_ = buckets;
}

std::vector<std::string> LocalTableStore::Names() {
  const std::shared_lock using_tables(gate_);
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

void LocalTableStore::AfterFork(bool in_child) {
  // The lock remembers which thread took it, and the child's thread is another.
  in_child ? void(std::construct_at(&gate_)) : gate_.unlock();
}

}  // namespace rowmill
