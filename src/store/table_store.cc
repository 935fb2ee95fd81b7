#include "store/table_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "kernels/elementwise.h"

namespace rowmill::store {
namespace {

void RequireRows(const std::string& table, const char* what, const table::KeyList* list,
                 ConstMatrix values) {
  if (values.cols == 0) return;
  ROWMILL_CHECK(values.stride == values.cols);
  const size_t ids = list == nullptr ? 0 : list->keys.size();
  if (values.rows != ids)
    throw InputError("table '{}': {} {}s for {} ids", Printable(table), values.rows, what, ids);
  if (!kernels::AllFinite({values.data, values.rows * values.cols}))
    throw InputError("table '{}': a {} is not finite. Nothing was changed", Printable(table), what);
}

// Empty unless the folder has these tables, in a state that can be built on.
checkpoint::Snapshot LastSaveOf(const std::vector<table::TableSpec>& specs,
                                const checkpoint::TableDirectory& directory) try {
  const std::optional<checkpoint::SavedTables> saved = directory.Read();
  const auto alike = [](const table::TableSpec& a, const table::TableSpec& b) {
    return a.name == b.name && a.IsSavedLike(b);
  };
  const auto is_there = [&](const checkpoint::ShardInfo& shard) {
    const auto file = directory.files().Open(io::JoinPath(directory.path(), shard.file));
    return file != nullptr && file->size() == shard.bytes;
  };
  return saved && std::ranges::equal(specs, saved->specs, alike) &&
                 std::ranges::all_of(saved->snapshot.shards, is_there)
             ? saved->snapshot
             : checkpoint::Snapshot();
} catch (const InputError&) {
  return {};
}

}  // namespace

std::string NameOfTableAt(size_t index) { return fmt::format("{:06}", index); }

TableStatus& TableStatus::operator+=(const TableStatus& other) {
  rows += other.rows;
  evictable_rows += other.evictable_rows;
  evictable_counts += other.evictable_counts;
  spilled_rows += other.spilled_rows;
  reached_limit = std::max(reached_limit, other.reached_limit);
  unsynced_saves += other.unsynced_saves;
  return *this;
}

void TableStore::Push(std::span<const Update> updates) {
  for (const Update& update : updates)
    RequireRows(update.table, "gradient", update.list, update.gradients);
  const Step step{.updates = updates};
  for (const EvictingTable& each : Exchange(&step, {}, nullptr).evicting) {
    if (!each.eviction.IsDue(each.step, each.rows)) continue;
    const std::span table(&each.table, 1);
    Evict(table, each.eviction.Cutoff(each.rows, [&] { return Ages(table); }));
  }
}

void Validate(const std::string& table, const TableStore::Edit& edit) {
  RequireRows(table, "row", edit.list, edit.weights);
  RequireRows(table, "row's state", edit.list, edit.state);
}

void SaveTables(TableStore& store, std::span<const TableStore::Naming> tables,
                io::FileSystem& files, const std::string& folder, std::string_view attachment,
                bool allows_delta) {
  checkpoint::TableDirectory directory(files, folder);
  std::vector<table::TableSpec> specs;
  std::vector<uint64_t> steps;
  uint64_t step = 0;
  for (const auto& [table, saved_as] : tables) {
    const TableStore::Description description = store.Describe(table);
    specs.emplace_back(description.spec).name = saved_as;
    step = std::max(step, steps.emplace_back(description.step));
  }
  const checkpoint::Snapshot last =
      allows_delta ? LastSaveOf(specs, directory) : checkpoint::Snapshot();
  checkpoint::SaveRequest request{.folder = folder, .tracks_changes = allows_delta};
  if (last.HasRoomForDelta(checkpoint::kUsualMostDeltas)) request.after = last.LastChecksums();
  const std::vector<checkpoint::ShardInfo> shards =
      store.Save(tables, request, directory.NewGeneration());
  directory.Commit(specs, last.FollowedBy(step, shards), steps, attachment);
}

}  // namespace rowmill::store
