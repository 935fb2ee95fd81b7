#include "cluster/tables/merged_update.h"

#include "kernels/sparse/rows.h"
#include "table/keys/deduplicator.h"

namespace rowmill::cluster {

store::TableStore::Update MergedUpdate::Of(std::span<const store::TableStore::Update> parts,
                                           ThreadPool& pool, size_t threads) {
  if (parts[0].list == nullptr) return OfDense(parts, pool);
  thread_local Buffer<table::Key> keys;
  thread_local table::Deduplicator deduplicator;
  parts_ = parts;
  keys.clear();
  starts_.assign(1, 0);
  bool has_names = false;
  bool has_counts = false;
  for (const store::TableStore::Update& part : parts) {
    keys.insert(keys.end(), part.list->keys.begin(), part.list->keys.end());
    starts_.push_back(keys.size());
    has_names |= !part.list->names.empty();
    has_counts |= !part.list->counts.empty();
  }
  positions_.resize(keys.size());
  deduplicator.Run(keys, positions_.data(), list_.keys);

  list_.names.assign(has_names ? list_.keys.size() : 0, {});
  list_.counts.assign(has_counts ? list_.keys.size() : 0, 0);
  for (size_t part = 0; part < parts.size(); ++part) {
    const table::KeyList& own = *parts[part].list;
    const uint32_t* positions = positions_.data() + starts_[part];
    for (size_t i = 0; i < own.names.size(); ++i) {
      if (!own.names[i].empty()) list_.names[positions[i]] = own.names[i];
    }
    for (size_t i = 0; i < own.keys.size() && has_counts; ++i)
      list_.counts[positions[i]] += own.counts.empty() ? 1 : own.counts[i];
  }

  sums_.Resize(list_.keys.size(), parts[0].gradients.cols);
  summer_.Sum(*this, static_cast<uint32_t>(parts.size()), threads, pool, sums_.view());
  return {.table = parts[0].table,
          .optimizer = parts[0].optimizer,
          .list = &list_,
          .gradients = sums_.view()};
}

store::TableStore::Update MergedUpdate::OfDense(std::span<const store::TableStore::Update> parts,
                                                ThreadPool& pool) {
  constexpr size_t kFloatsForAThread = 8192;
  const ConstMatrix shape = parts[0].gradients;
  sums_.Resize(shape.rows, shape.cols);
  pool.ForEachRange("sum dense", shape.rows, DivideUp(kFloatsForAThread, shape.cols),
                    [&](size_t first, size_t count) {
                      std::vector<ConstMatrix> slices(parts.size());
                      for (size_t i = 0; i < parts.size(); ++i)
                        slices[i] = parts[i].gradients.Rows(first, count);
                      table::SumLanes(slices, sums_.view().Rows(first, count));
                    });
  return {.table = parts[0].table, .gradients = sums_.view()};
}

void MergedUpdate::AddLane(uint32_t lane, Matrix sums) const {
  kernels::Scatter(parts_[lane].gradients, {positions_.data() + starts_[lane]}, sums);
}

void MergedUpdate::ForEachTouched(LaneRange lanes,
                                  FunctionRef<void(std::span<const uint32_t>)> visit) const {
  visit({positions_.data() + starts_[lanes.begin], positions_.data() + starts_[lanes.end]});
}

}  // namespace rowmill::cluster
