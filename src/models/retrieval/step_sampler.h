// Makes the batches of one pass of a recommender.
#pragma once

#include <vector>

#include "base/random.h"
#include "data/batch/pass_options.h"
#include "data/interactions/catalogue.h"
#include "models/retrieval/examples.h"
#include "models/retrieval/tower_batch.h"

namespace rowmill::models {

// A batch depends on the pass and the step alone, and a lane on no other lane. Thread-safe.
class StepSampler {
 public:
  // It shuffles the `examples`, which are in `histories`. The rest must outlive it.
  StepSampler(const TwoTowers& model, const data::Catalogue& catalogue,
              const data::Histories& histories, std::vector<Example> examples,
              data::PassOptions pass);

  size_t size() const { return examples_.size(); }
  void MakeStep(uint64_t step, TowerBatch& batch) const;

 private:
  void DrawNegatives(Random random, Negatives& negatives) const;
  // `keys` has room for the history.
  UserInput UserOf(Example example, Random random, std::span<table::Key> keys) const;
  ItemInput ItemOf(uint32_t item, uint64_t draw) const;

  const TwoTowers& model_;
  const data::Catalogue& catalogue_;
  const data::Histories& histories_;
  std::vector<Example> examples_;
  const data::PassOptions pass_;
  const Random random_;
  std::vector<float> priors_;
  std::vector<double> chances_;  // Running sums of the items' chances to be drawn.
  float weight_scale_ = 1;
};

}  // namespace rowmill::models
