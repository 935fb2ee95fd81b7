// How a LocalTableStore saves its tables, and fills them from what was saved.

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/shard_writer.h"
#include "checkpoint/split_save.h"
#include "store/local_table_store.h"

namespace rowmill::store {

std::vector<checkpoint::ShardInfo> LocalTableStore::Save(std::span<const Naming> tables,
                                                         checkpoint::SaveRequest request,
                                                         uint64_t generation) {
  request.file = checkpoint::ShardFileName(generation, 0);
  if (!request.after.empty()) {
    if (const std::optional<checkpoint::ShardInfo> delta = SaveShard(tables, request))
      return {*delta};
    request.after.clear();
  }
  return SaveFiles(tables, request, generation);
}

std::optional<checkpoint::ShardInfo> LocalTableStore::SaveShard(
    std::span<const Naming> tables, const checkpoint::SaveRequest& request) {
  const std::vector<checkpoint::ShardInfo> shards = SaveFiles(tables, request, std::nullopt);
  return shards.empty() ? std::nullopt : std::optional(shards[0]);
}

std::vector<checkpoint::ShardInfo> LocalTableStore::SaveFiles(
    std::span<const Naming> tables, const checkpoint::SaveRequest& request,
    std::optional<uint64_t> generation) {
  if (request.syncs_in_background) synced_.clear();
  std::unique_lock alone(gate_);
  std::vector<table::Savable*> listed;
  std::vector<std::string> names;
  std::set<std::string_view> seen;
  for (const auto& [table, saved_as] : tables) {
    if (!seen.insert(table).second)
      throw InputError("table '{}' is listed twice", Printable(table));
    const auto dense = dense_.find(table);
    listed.push_back(dense != dense_.end() ? static_cast<table::Savable*>(&dense->second)
                                           : &Find(table).table);
    names.push_back(saved_as);
  }
  std::vector<checkpoint::WrittenShard> written;
  if (const size_t count =
          generation && guard_.disk() == nullptr ? checkpoint::FilesToSave(listed) : 1;
      count > 1) {
    written = checkpoint::SaveInFiles(files_, listed, names, buckets_, request, *generation, count,
                                      pool_);
  } else if (auto shard =
                 rowmill::checkpoint::SaveShard(files_, listed, names, buckets_, request)) {
    written.push_back(std::move(*shard));
  }
  alone.unlock();  // Other threads go on training while the disk works.
  std::vector<checkpoint::ShardInfo> shards;
  for (checkpoint::WrittenShard& shard : written) {
    shards.push_back(shard.info);
    request.syncs_in_background ? synced_.push_back(std::move(shard.synced)) : shard.synced.get();
  }
  return shards;
}

void LocalTableStore::AwaitSave() {
  for (std::future<void>& synced : std::exchange(synced_, {})) synced.get();
}

void LocalTableStore::Load(std::span<const Naming> tables, const checkpoint::TableIndex& from) {
  const std::unique_lock alone(gate_);
  const std::vector<table::TableSpec>& specs = from.saved.specs;
  std::vector<size_t> places;
  for (const auto& [table, saved_as] : tables) {
    const auto spec = std::ranges::find(specs, saved_as, &table::TableSpec::name);
    if (spec == specs.end())
      throw InputError("{}: there is no table '{}'", from.saved.folder, Printable(saved_as));
    if (entries_.contains(table)) Find(table, spec->width);
    if (std::ranges::count(tables, table, &Naming::table) > 1)
      throw InputError("table '{}' is listed twice", Printable(table));
    places.push_back(static_cast<size_t>(spec - specs.begin()));
  }
  const checkpoint::SnapshotReader reader(files_, from.saved, buckets_);
  std::vector<table::Table*> made;
  for (size_t i = 0; i < tables.size(); ++i) {
    table::TableSpec spec = specs[places[i]];
    spec.name = tables[i].table;
    Entry& entry = Make(spec.name, spec);
    entry.table.set_step(from.steps.at(places[i]));
    NoteChange(spec.name, entry);
    made.push_back(&entry.table);
  }
  Fill(made, places, reader);
}

void LocalTableStore::Reset(const std::vector<table::TableSpec>& specs,
                            const std::optional<checkpoint::SavedTables>& from) {
  prefetch_ = {};
  synced_.clear();
  const std::unique_lock alone(gate_);
  entries_.clear();
  dense_.clear();
  dense_step_ = from ? from->snapshot.step : 0;
  reached_limit_ = 0;
  std::vector<size_t> sparse;
  std::vector<std::pair<size_t, table::DenseTable*>> dense;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (specs[i].is_dense()) {
      dense.emplace_back(i,
                         &dense_.try_emplace(NameOfTableAt(i), specs[i], buckets_).first->second);
    } else {
      Make(NameOfTableAt(i), specs[i]).table.set_step(from ? from->snapshot.step : 0);
      sparse.push_back(i);
    }
  }
  if (!from) return;
  try {
    const checkpoint::SnapshotReader reader(files_, *from, buckets_, pool_);
    Fill(AllTables(), sparse, reader);
    pool_.ForEach("load table", dense.size(),
                  [&](size_t i) { reader.Load(dense[i].first, *dense[i].second); });
  } catch (const std::exception&) {
    // Half a model must not be taken for a whole one.
    entries_.clear();
    dense_.clear();
    throw;
  }
}

void LocalTableStore::Rewind(const std::vector<size_t>& tables,
                             const std::optional<checkpoint::SavedTables>& from) {
  if (prefetch_) std::exchange(prefetch_, {}).Wait();
  const std::unique_lock alone(gate_);
  std::optional<checkpoint::SnapshotReader> reader;
  if (from) reader.emplace(files_, *from, buckets_, pool_);
  std::vector<table::Table*> made;
  for (const size_t index : tables) {
    if (from && index >= from->specs.size())
      throw InputError("{}: there is no table {}", from->folder, index);
    const std::string name = NameOfTableAt(index);
    const table::Table& old = Find(name, from ? from->specs[index].width : 0).table;
    const table::TableSpec spec = old.spec();
    const uint64_t step = old.step();
    made.push_back(&Make(name, spec).table);
    made.back()->set_step(step);
  }
  if (reader) Fill(made, tables, *reader);
}

void LocalTableStore::Fill(std::span<table::Table* const> tables, std::span<const size_t> places,
                           const checkpoint::SnapshotReader& reader) {
  const std::vector<table::Table*> all = AllTables();
  const auto load = [&](size_t i) {
    reader.Load(places[i], *tables[i], [&] { guard_.RequireRoom(all); });
  };
  if (guard_.disk() == nullptr) return pool_.ForEach("load table", tables.size(), load);
  // Making room may spill rows of any table.
  for (size_t i = 0; i < tables.size(); ++i) load(i);
}

}  // namespace rowmill::store
