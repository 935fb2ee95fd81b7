// The options, the tables and the layers of a recommender. docs/recommending.md has the formulas.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/options.h"
#include "data/interactions/feature_files.h"
#include "nn/architecture.h"
#include "table/table_spec.h"

namespace rowmill::models {

struct TwoTowerOptions {
  std::optional<int64_t> dim;
  std::optional<int64_t> negatives;
  std::optional<double> temperature;

  OptionList List();
  void Complete();
};

// What the items' counts of events add to their logits, which leaves the cosines to tell of taste
// alone. A typical item gets 0, and so does one without events.
std::vector<float> PriorLogits(std::span<const uint32_t> counts);

struct TwoTowers {
  enum Table : size_t { kItems, kUsers, kFeatures, kSparseTables };
  // Those of each lane. The last two are for the true items, and then the negatives.
  enum LookupIndex : size_t {
    kHistory,
    kUser,
    kUserFeatures,
    kCandidates,
    kCandidateFeatures,
    kLookups
  };
  // With times, the user's tower reads so many of their last items.
  static constexpr size_t kRecentItems = 32;

  // These are saved.
  TwoTowerOptions options;  // Complete.
  bool has_times = false;
  std::vector<data::FeatureColumn> user_columns;
  std::vector<data::FeatureColumn> item_columns;

  // The user's tower, and the loss.
  nn::Architecture Describe() const;
  std::vector<table::TableSpec> TablesFor(uint64_t seed, const table::Optimizer& sparse,
                                          const table::Optimizer& dense) const;

  size_t dim() const { return static_cast<size_t>(options.dim.value()); }

  Json ToJson() const;
  // Throws an InputError or a JSON exception.
  static TwoTowers FromJson(const Json& json);
};

}  // namespace rowmill::models
