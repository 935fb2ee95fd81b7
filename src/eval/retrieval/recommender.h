// Gives users their lists. Evaluation, `recommend predict`, `serve` and Python all ask it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "data/interactions/catalogue.h"
#include "eval/retrieval/exact_search.h"
#include "models/retrieval/two_towers.h"
#include "table/keys/key_list.h"

namespace rowmill::eval {

// Whom a list is for: a user of the catalogue, or a stranger of whom something may be known.
struct Asker {
  std::optional<uint32_t> user;
  std::vector<uint32_t> history;  // Oldest first. It follows any that the user has.
  std::vector<table::Key> features;
  // How many of the ids that it was given by are not the model's.
  uint32_t unknown_users = 0;
  uint32_t unknown_items = 0;
};

struct ListOptions {
  size_t top = 10;
  bool repeats = false;  // Whether a list may have what its user has had.
  // If set, this is asked first for so many items near a vector, best first. It may miss some.
  std::function<TopList(const float* query, size_t count)> index;
};

// Its methods may run at once, if its RowSource may.
class Recommender {
 public:
  // Sets a matrix for each table: a sparse one's rows of these keys, or zeros where it has none,
  // and a dense one whole.
  using RowSource =
      std::function<void(std::span<const table::KeyList> keys, std::vector<MatrixBuffer>& rows)>;

  // Computes the items' vectors. `histories` are what the users have had, and give the items'
  // popularity. They and the catalogue must outlive it.
  Recommender(const models::TwoTowers& model, const data::Catalogue& catalogue,
              const data::Histories& histories, RowSource rows, ThreadPool& pool);

  const data::Catalogue& catalogue() const { return catalogue_; }
  const data::Histories& histories() const { return histories_; }
  // A score is the dot product of two of these: the towers' unit vectors, followed by the item's
  // popularity and by 1.
  ConstMatrix item_vectors() const { return item_vectors_.view(); }
  // An asker of whom the model knows nothing has zeros for the first.
  MatrixBuffer UserVectors(std::span<const Asker> askers, ThreadPool& pool) const;

  // Such an asker gets the popular items.
  std::vector<TopList> Recommend(std::span<const Asker> askers, const ListOptions& options,
                                 ThreadPool& pool) const;
  TopList Popular(const Asker& asker, const ListOptions& options) const;

 private:
  MatrixBuffer ItemVectors(const models::TwoTowers& model) const;
  std::span<const uint32_t> HistoryOf(const Asker& asker) const;
  std::vector<table::Key> TowerHistoryOf(const Asker& asker) const;
  std::vector<uint32_t> ExcludedFor(const Asker& asker, const ListOptions& options) const;

  const data::Catalogue& catalogue_;
  const data::Histories& histories_;
  const RowSource rows_;
  const nn::Architecture user_tower_;
  const bool has_times_;
  const MatrixBuffer item_vectors_;
  const ExactSearch search_;
  TopList by_popularity_;
};

}  // namespace rowmill::eval
