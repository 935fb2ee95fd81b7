#include "train/solo_team.h"

#include <numeric>

#include "store/shard_writer.h"

namespace rowmill {

void SoloTeam::Open(const std::vector<TableSpec>& specs, const std::optional<SavedTables>& from,
                    uint32_t /*lanes*/) {
  tables_.clear();
  dense_keys_.assign(specs.size(), {});
  found_.assign(specs.size(), {});
  for (size_t i = 0; i < specs.size(); ++i) {
    tables_.emplace_back(specs[i]);
    dense_keys_[i].keys.resize(specs[i].dense_rows);
    std::iota(dense_keys_[i].keys.begin(), dense_keys_[i].keys.end(), 0);
  }
  if (!from) return;
  const SnapshotReader reader(files_, *from);
  pool_.ForEach(tables_.size(), [&](size_t i) { reader.Load(i, tables_[i]); });
}

Tally SoloTeam::Exchange(const Push* push, const Pull* pull) {
  if (pull != nullptr) pull->weights->resize(tables_.size());
  // Last first: the dense tables are the largest pieces of work.
  pool_.ForEach(tables_.size(), [&](size_t task) {
    const size_t i = tables_.size() - 1 - task;
    Table& table = tables_[i];
    const bool dense = table.spec().is_dense();
    if (push != nullptr) {
      table.Push(dense ? dense_keys_[i] : push->keys[i], found_[i].data(),
                 push->gradients[i].view(), push->step);
    }
    if (pull == nullptr || (dense ? !pull->dense : pull->keys.empty())) return;
    const std::span<const Key> keys = (dense ? dense_keys_[i] : pull->keys[i]).keys;
    MatrixBuffer& weights = (*pull->weights)[i];
    weights.Resize(keys.size(), table.spec().width);
    found_[i].resize(keys.size());
    table.Find(keys, found_[i].data());
    table.Pull(keys, found_[i].data(), pull->absent, weights.view());
  });
  if (push == nullptr) return {};
  if (on_push) on_push(*push);
  return push->tally;
}

std::vector<ShardInfo> SoloTeam::Save(const std::string& folder, uint64_t generation) {
  return {WriteShard(files_, folder, ShardFileName(generation, 0), tables_, {})};
}

std::vector<TaskReport> SoloTeam::Tasks(TaskReport mine) {
  mine.rows += SparseRows();
  return {mine};
}

uint64_t SoloTeam::SparseRows() const {
  uint64_t rows = 0;
  for (const Table& table : tables_) rows += table.spec().is_dense() ? 0 : table.size();
  return rows;
}

}  // namespace rowmill
