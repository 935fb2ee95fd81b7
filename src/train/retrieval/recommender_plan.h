// Plans the training of a recommender.
#pragma once

#include <optional>

#include "data/interactions/event_files.h"
#include "models/retrieval/examples.h"
#include "train/run_plan.h"

namespace rowmill::train {

struct RecommenderOptions final : RunOptions {
  std::vector<std::string> data;
  std::vector<std::string> users;
  std::vector<std::string> items;
  data::ReadOptions reading;
  data::EventColumns columns;
  models::TwoTowerOptions model;
  std::optional<int64_t> top;

  checkpoint::ModelKind kind() const override { return checkpoint::ModelKind::kRecommender; }
  std::vector<std::vector<std::string>> Inputs() const override { return {data, users, items}; }
  OptionList List() override;
  OptionList Recorded() override;
  OptionList Structural() override { return model.List(); }
  void Check();
  // Leaves --format the one choice that a log has.
  static void DescribeFormat(OptionList& list);
};

struct RecommenderPlan : RunPlan {
  RecommenderOptions options;  // Complete.
  data::Catalogue catalogue;
  data::LaterItems valid;
  data::LaterItems test;
  // At most one of these is set, and neither if `valid` judges the epochs.
  std::optional<models::HeldOutEvents> held_out;
  std::optional<uint64_t> epochs;
};

// Reads all the files.
RecommenderPlan PlanRecommender(RecommenderOptions options, const checkpoint::ModelDirectory& out);

// Throws an InputError that names `file` if the catalogue has none of these users, or of the items.
void RequireKnownIds(const data::LaterItems& later, const data::Catalogue& catalogue,
                     const std::string& file);

}  // namespace rowmill::train
