#include "models/retrieval/tower_batch.h"

#include <cmath>

namespace rowmill::models {
namespace {

std::span<const table::Key> KeysOf(const std::optional<table::Key>& id) {
  return id ? std::span(&*id, 1) : std::span<const table::Key>();
}

// Makes a bag of keys_of(input) for each input. Each key gets factor_for(the bag's size).
template <class Input, class KeysOfInput>
nn::Lookup MakeLookup(std::span<const Input> inputs, const KeysOfInput& keys_of,
                      float (*factor_for)(float), nn::TableUses& uses) {
  nn::Lookup lookup{.first_use = uses.lane_size()};
  lookup.offsets.assign(1, 0);
  for (const Input& input : inputs) {
    const std::span<const table::Key> keys = keys_of(input);
    uses.Add(keys);
    if (!keys.empty())
      lookup.factors.insert(lookup.factors.end(), keys.size(),
                            factor_for(static_cast<float>(keys.size())));
    lookup.offsets.push_back(static_cast<uint32_t>(lookup.factors.size()));
  }
  return lookup;
}

float ForMean(float size) { return 1 / size; }
float ForRootOfSize(float size) { return 1 / std::sqrt(size); }
// The mean of many items is short, and should weigh more than the user's own row.
float ForHistory(float size) { return 8 / size; }

}  // namespace

void TowerBatch::Clear() {
  examples = 0;
  lane_starts.assign(1, 0);
  lookups.clear();
  weights.clear();
  answers.clear();
  negatives.clear();
  fields.resize(1);  // Its offsets cut the histories of all lanes into sequences.
  fields[0].offsets.assign(1, 0);
  tables.resize(TwoTowers::kSparseTables);
  uses.resize(TwoTowers::kSparseTables);
  for (nn::TableUses& each : uses) each.Clear();
}

void TowerBatch::AddLane(std::span<const UserInput> users, std::span<const ItemInput> items) {
  using enum TwoTowers::Table;
  using enum TwoTowers::LookupIndex;
  const auto id = [](const auto& input) { return KeysOf(input.id); };
  const auto features = [](const auto& input) { return input.features; };
  const auto history = [](const UserInput& user) { return user.history; };
  std::vector<nn::Lookup>& lane = lookups.emplace_back(kLookups);
  lane[kHistory] = MakeLookup(users, history, ForHistory, uses[kItems]);
  lane[kUser] = MakeLookup(users, id, ForMean, uses[kUsers]);
  lane[kUserFeatures] = MakeLookup(users, features, ForRootOfSize, uses[kFeatures]);
  lane[kCandidates] = MakeLookup(items, id, ForMean, uses[kItems]);
  lane[kCandidateFeatures] = MakeLookup(items, features, ForRootOfSize, uses[kFeatures]);
  for (nn::TableUses& each : uses) each.EndLane();

  Buffer<uint32_t>& offsets = fields[0].offsets;
  for (const UserInput& user : users)
    offsets.push_back(offsets.back() + static_cast<uint32_t>(user.history.size()));
  examples += users.size();
  lane_starts.push_back(static_cast<uint32_t>(examples));
}

void TowerBatch::Finish() {
  for (size_t table = 0; table < uses.size(); ++table)
    uses[table].Plan(deduplicator_, tables[table].keys);
}

void TowerBatch::PoolItems(size_t lane, std::span<const MatrixBuffer> rows, Matrix out) const {
  const auto bags = [&](size_t lookup, size_t table) {
    return lookups[lane][lookup].bags(uses[table].rows(lane));
  };
  kernels::Pool(rows[TwoTowers::kItems].view(), bags(TwoTowers::kCandidates, TwoTowers::kItems),
                out);
  if (lookups[lane][TwoTowers::kCandidateFeatures].factors.empty()) return;
  kernels::AddPooled(rows[TwoTowers::kFeatures].view(),
                     bags(TwoTowers::kCandidateFeatures, TwoTowers::kFeatures), out);
}

}  // namespace rowmill::models
