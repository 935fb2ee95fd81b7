// A saved recommender in this process's memory.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/model_directory.h"
#include "eval/retrieval/recommender.h"
#include "table/table.h"

namespace rowmill::eval {

// Thread-safe.
class StoredRecommender {
 public:
  // Throws MissingShard if the manifest's files have been replaced.
  StoredRecommender(const checkpoint::ModelDirectory& directory, checkpoint::Manifest manifest,
                    ThreadPool& pool);
  StoredRecommender(const StoredRecommender&) = delete;
  StoredRecommender& operator=(const StoredRecommender&) = delete;
  // The model that the directory names. Throws an InputError if that is of another kind.
  static std::unique_ptr<StoredRecommender> Open(const checkpoint::ModelDirectory& directory,
                                                 ThreadPool& pool);

  const checkpoint::Manifest& manifest() const { return manifest_; }
  const data::Catalogue& catalogue() const { return catalogue_; }
  const Recommender& recommender() const { return recommender_; }
  // Whether every item's id is a whole number that any JSON parser keeps exact.
  bool has_numbered_items() const {
    return catalogue_.items.names.values.empty() && catalogue_.items.keys.back() < uint64_t{1}
                                                                                       << 53;
  }

  // These take ids as they were typed. Items that the model lacks are passed over.
  Asker AskerFor(std::string_view user) const;
  void AddToHistory(std::string_view item, Asker& asker) const;
  // Throws an InputError if the users' table had no such column, or if they become too many.
  void AddFeature(std::string_view column, std::string_view value, Asker& asker) const;

  // Gives `visit` pieces that together hold each user's or each item's id and vector.
  void ReadVectors(data::Side side, table::RowVisitor visit) const;

 private:
  void Pull(std::span<const table::KeyList> keys, std::vector<MatrixBuffer>& rows) const;

  const checkpoint::Manifest manifest_;
  const data::Catalogue catalogue_;
  const std::vector<table::Table> tables_;
  const Recommender recommender_;
};

}  // namespace rowmill::eval
