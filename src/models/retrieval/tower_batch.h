// A batch of users and items for a recommender's towers.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "models/retrieval/two_towers.h"
#include "nn/sampled_batch.h"

namespace rowmill::models {

// What the user's tower reads. Any of it may be empty.
struct UserInput {
  std::optional<table::Key> id;
  std::span<const table::Key> history;  // Oldest first.
  std::span<const table::Key> features;
};

struct ItemInput {
  std::optional<table::Key> id;
  std::span<const table::Key> features;
};

// The items that a lane's examples share as false answers.
struct Negatives {
  std::vector<uint32_t> items;  // Ascending.
  // Added to their logits: the prior, and the logarithm of how many items each stands for.
  std::vector<float> offsets;
};

// An example's true item, and its prior.
struct Answer {
  uint32_t item = 0;
  float offset = 0;
};

// A lane is filled with its users, and then with its items.
class TowerBatch : public nn::SampledBatch {
 public:
  void Clear();
  void AddLane(std::span<const UserInput> users, std::span<const ItemInput> items);
  // Finds the tables' distinct keys.
  void Finish();

  // Sets a row of `out` for each of the lane's items, which is not yet of the length 1.
  void PoolItems(size_t lane, std::span<const MatrixBuffer> rows, Matrix out) const;

  // These are for training.
  std::vector<Negatives> negatives;  // For each lane.
  std::vector<Answer> answers;

 private:
  table::Deduplicator deduplicator_;
};

}  // namespace rowmill::models
