#include "train/device/row_traffic.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"
#include "kernels/elementwise.h"
#include "kernels/sparse/rows.h"

namespace rowmill::train {
namespace {

// A set of keys that may hold a few more than were added. Those are only sent later than need be.
class KeyFilter {
 public:
  explicit KeyFilter(size_t keys) : bits_(std::bit_ceil(32 * keys + 1)) {}

  void Add(table::Key key) { bits_[PlaceOf(key)] = true; }
  bool MayHave(table::Key key) const { return bits_[PlaceOf(key)]; }

 private:
  size_t PlaceOf(table::Key key) const { return Mix(key) & (bits_.size() - 1); }

  std::vector<bool> bits_;
};

KeyFilter StreamedBy(const RowPlan* plan, size_t table) {
  if (plan == nullptr) return KeyFilter(0);
  const std::array<RowPlan::Run, 2>& runs = plan->tables[table].streamed;
  KeyFilter filter(runs[kEarly].positions.size() + runs[kLate].positions.size());
  for (const RowPlan::Run& run : runs) {
    for (const uint32_t position : run.positions) filter.Add(plan->keys[table].keys[position]);
  }
  return filter;
}

void AppendSome(const table::KeyList& from, std::span<const uint32_t> positions,
                table::KeyList& to) {
  for (const uint32_t i : positions) {
    to.keys.push_back(from.keys[i]);
    if (!from.names.empty()) to.names.push_back(from.names[i]);
    if (!from.counts.empty()) to.counts.push_back(from.counts[i]);
  }
}

Matrix FloatsOf(const Device::Stage& stage, size_t array, size_t width) {
  return {.data = static_cast<float*>(stage.arrays[array]), .cols = width};
}

}  // namespace

RowTraffic::RowTraffic(const StepLayout& layout, size_t sparse_tables, store::ModelTables& tables,
                       Device& device, ThreadPool& pool)
    : layout_(layout),
      tables_(tables),
      device_(device),
      pool_(pool),
      group_of_(sparse_tables),
      generations_(sparse_tables) {
  caches_.reserve(layout.groups().size());
  for (const WeightGroup& group : layout.groups()) {
    for (const size_t table : group.tables) {
      if (table < sparse_tables) group_of_[table] = caches_.size();
    }
    caches_.emplace_back(sparse_tables, group.kept_rows);
  }
}

void RowTraffic::BeginPass() {
  for (size_t table = 0; table < group_of_.size(); ++table) {
    const uint64_t generation = tables_.GenerationOf(table);
    if (std::exchange(generations_[table], generation) != generation)
      caches_[group_of_[table]].Forget(table);
  }
}

void RowTraffic::Plan(std::span<const table::KeyList> keys, const RowPlan* running, RowPlan& plan,
                      std::vector<size_t>& sizes, std::vector<size_t>& rows) {
  const size_t tables = group_of_.size();
  plan.keys = keys;
  plan.tables.resize(tables);
  for (RowCache& cache : caches_) cache.BeginStep();
  pool_.ForEach("find cached rows", tables, [&](size_t table) { FindSlots(table, plan); });
  std::vector<std::vector<bool>> enters(tables);
  for (size_t table = 0; table < tables; ++table) AdmitRows(table, plan, enters[table]);
  pool_.ForEach("plan rows", tables,
                [&](size_t table) { Divide(table, running, enters[table], plan); });

  const auto append = [&](RowPlan::Run& run, size_t array) {
    run.first = std::exchange(rows[array], rows[array] + run.positions.size());
  };
  for (size_t table = 0; table < tables; ++table) {
    const WeightGroup& group = GroupOf(table);
    RowPlan::Table& own = plan.tables[table];
    sizes[group.dimension] += keys[table].keys.size();
    for (const Timing timing : kTimings) {
      append(own.streamed[timing], group.streamed[timing]);
      if (!group.has_cache()) continue;
      append(own.entering[timing], group.entering[timing]);
      rows[group.entering_slots[timing]] = rows[group.entering[timing]];
    }
    if (group.has_cache()) append(own.kept, group.slots);
  }
}

void RowTraffic::FindSlots(size_t table, RowPlan& plan) {
  const Buffer<table::Key>& keys = plan.keys[table].keys;
  RowPlan::Table& own = plan.tables[table];
  own.slots.assign(keys.size(), RowCache::kNoSlot);
  if (!GroupOf(table).has_cache()) return;
  own.host_rows.resize(keys.size());
  tables_.Use(table, [&](table::Table& host) { host.Find(keys, own.host_rows.data()); });
  RowCache& cache = caches_[group_of_[table]];
  for (size_t i = 0; i < keys.size(); ++i) {
    if (own.host_rows[i] != kernels::kNoRow) own.slots[i] = cache.Use(table, own.host_rows[i]);
  }
}

void RowTraffic::AdmitRows(size_t table, RowPlan& plan, std::vector<bool>& enters) {
  RowPlan::Table& own = plan.tables[table];
  enters.resize(own.slots.size());
  for (size_t i = 0; i < own.host_rows.size(); ++i) {
    if (own.slots[i] != RowCache::kNoSlot || own.host_rows[i] == kernels::kNoRow) continue;
    own.slots[i] =
        caches_[group_of_[table]].Admit(table, own.host_rows[i], plan.keys[table].keys[i]);
    enters[i] = own.slots[i] != RowCache::kNoSlot;
  }
}

void RowTraffic::Divide(size_t table, const RowPlan* running, const std::vector<bool>& enters,
                        RowPlan& plan) const {
  const KeyFilter changing = StreamedBy(tables_.is_local() ? running : nullptr, table);
  const Buffer<table::Key>& keys = plan.keys[table].keys;
  RowPlan::Table& own = plan.tables[table];
  own.kept.positions.clear();
  for (const Timing timing : kTimings) {
    own.streamed[timing].positions.clear();
    own.entering[timing].positions.clear();
  }
  for (uint32_t i = 0; i < keys.size(); ++i) {
    const bool is_kept = own.slots[i] != RowCache::kNoSlot;
    if (is_kept) own.kept.positions.push_back(i);
    if (is_kept && !enters[i]) continue;
    const Timing timing = !tables_.is_local() || changing.MayHave(keys[i]) ? kLate : kEarly;
    (is_kept ? own.entering : own.streamed)[timing].positions.push_back(i);
  }
}

void RowTraffic::Place(RowPlan& plan, const Device::Stage& stage) const {
  pool_.ForEach("place rows", plan.tables.size(), [&](size_t table) {
    const WeightGroup& group = GroupOf(table);
    const RowPlan::Table& own = plan.tables[table];
    Buffer<uint32_t>& places = plan.places[table];
    places.resize(own.slots.size());
    size_t start = 0;
    for (const RowPlan::Run* run : {&own.streamed[kEarly], &own.streamed[kLate], &own.kept}) {
      for (size_t i = 0; i < run->positions.size(); ++i)
        places[run->positions[i]] = static_cast<uint32_t>(start + run->first + i);
      start += stage.room[group.dimension];
    }
    if (!group.has_cache()) return;
    const auto list_slots = [&](const RowPlan::Run& run, size_t array) {
      std::ranges::transform(run.positions, static_cast<uint32_t*>(stage.arrays[array]) + run.first,
                             [&](uint32_t position) { return own.slots[position]; });
    };
    list_slots(own.kept, group.slots);
    for (const Timing timing : kTimings)
      list_slots(own.entering[timing], group.entering_slots[timing]);
  });
}

void RowTraffic::Fill(const RowPlan& plan, Timing timing, const Device::Stage& stage,
                      std::span<const MatrixBuffer> pulled) const {
  pool_.ForEach("read rows", plan.tables.size(), [&](size_t table) {
    const WeightGroup& group = GroupOf(table);
    const RowPlan::Table& own = plan.tables[table];
    ReadRows(table, plan.keys[table].keys, own.streamed[timing], pulled,
             FloatsOf(stage, group.streamed[timing], group.spec->width));
    if (!group.has_cache()) return;
    ReadRows(table, plan.keys[table].keys, own.entering[timing], pulled,
             FloatsOf(stage, group.entering[timing], group.kept_width()));
  });
}

void RowTraffic::ReadRows(size_t table, const Buffer<table::Key>& keys, const RowPlan::Run& run,
                          std::span<const MatrixBuffer> pulled, Matrix array) const {
  const Matrix out = array.Rows(run.first, run.positions.size());
  if (out.rows == 0) return;
  if (!tables_.is_local()) return kernels::Copy(pulled[table].view(), out);
  Buffer<table::Key> some(out.rows);
  std::ranges::transform(run.positions, some.begin(), [&](uint32_t i) { return keys[i]; });
  tables_.Use(table, [&](table::Table& host) { host.Read(some, out); });
}

void RowTraffic::TakeGradients(const RowPlan& plan, const Device::Result& result,
                               std::span<const table::KeyList> keys,
                               std::span<table::KeyList> streamed,
                               std::span<MatrixBuffer> gradients) const {
  pool_.ForEach("take gradients", plan.tables.size(), [&](size_t table) {
    const WeightGroup& group = GroupOf(table);
    const std::array<RowPlan::Run, 2>& runs = plan.tables[table].streamed;
    table::KeyList& list = streamed[table];
    list.keys.clear();
    list.names.clear();
    list.counts.clear();
    gradients[table].Resize(runs[kEarly].positions.size() + runs[kLate].positions.size(),
                            group.spec->width);
    for (const Timing timing : kTimings) {
      const auto& [positions, first] = runs[timing];
      if (positions.empty()) continue;
      kernels::Copy(result.gradients[group.streamed[timing]].Rows(first, positions.size()),
                    gradients[table].view().Rows(list.keys.size(), positions.size()));
      AppendSome(keys[table], positions, list);
    }
  });
}

void RowTraffic::WriteBackLeaving() {
  for (size_t group = 0; group < caches_.size(); ++group)
    WriteBack(group, caches_[group].TakeLeaving());
}

void RowTraffic::WriteBackAll() {
  for (size_t group = 0; group < caches_.size(); ++group)
    WriteBack(group, caches_[group].TakeChanged());
}

void RowTraffic::WriteBack(size_t group, const std::vector<RowCache::Entry>& entries) {
  // In pieces, so that the host needs no room for a second copy of the cache.
  const WeightGroup& own = layout_.groups()[group];
  const size_t piece = DivideUp(size_t{4} << 20, own.kept_width());
  for (size_t first = 0; first < entries.size(); first += piece) {
    const std::span some =
        std::span(entries).subspan(first, std::min(piece, entries.size() - first));
    std::vector<int32_t> slots(some.size());
    std::vector<table::KeyList> lists(group_of_.size());
    for (const RowCache::Entry& entry : some) lists[entry.table].keys.push_back(entry.key);
    std::vector<size_t> ends(lists.size());
    for (size_t table = 1; table < lists.size(); ++table)
      ends[table] = ends[table - 1] + lists[table - 1].keys.size();
    for (const RowCache::Entry& entry : some)
      slots[ends[entry.table]++] = static_cast<int32_t>(entry.slot);

    const ConstMatrix all = device_.Read(group, slots);
    pool_.ForEach("write rows back", lists.size(), [&](size_t table) {
      const size_t count = lists[table].keys.size();
      if (count == 0) return;
      const ConstMatrix rows = all.Rows(ends[table] - count, count);
      tables_.Use(table, [&](table::Table& host) {
        host.Assign(lists[table], rows.Cols(0, own.spec->width),
                    rows.Cols(own.spec->width, own.spec->state_width()));
      });
    });
  }
}

}  // namespace rowmill::train
