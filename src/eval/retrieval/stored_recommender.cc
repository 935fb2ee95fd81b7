#include "eval/retrieval/stored_recommender.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/sorting.h"
#include "base/text.h"
#include "checkpoint/catalogue_file.h"
#include "data/cells/values.h"

namespace rowmill::eval {

StoredRecommender::StoredRecommender(const checkpoint::ModelDirectory& directory,
                                     checkpoint::Manifest manifest, ThreadPool& pool)
    : manifest_(std::move(manifest)),
      catalogue_(checkpoint::LoadCatalogue(manifest_.catalogue.value(), directory)),
      tables_(directory.LoadWeights(manifest_, pool)),
      recommender_(
          manifest_.recommender.value(), catalogue_, catalogue_.histories,
          [this](std::span<const table::KeyList> keys, auto& rows) { Pull(keys, rows); }, pool) {}

std::unique_ptr<StoredRecommender> StoredRecommender::Open(
    const checkpoint::ModelDirectory& directory, ThreadPool& pool) {
  std::unique_ptr<StoredRecommender> stored;
  directory.Open([&](const checkpoint::Manifest& manifest) {
    manifest.RequireKind(checkpoint::ModelKind::kRecommender, directory.path());
    stored = std::make_unique<StoredRecommender>(directory, manifest, pool);
  });
  return stored;
}

void StoredRecommender::Pull(std::span<const table::KeyList> keys,
                             std::vector<MatrixBuffer>& rows) const {
  rows.resize(tables_.size());
  for (size_t table = 0; table < tables_.size(); ++table) {
    std::vector<table::Key> all(manifest_.tables[table].dense_rows);
    std::iota(all.begin(), all.end(), 0);
    const std::span<const table::Key> wanted =
        table < keys.size() ? std::span<const table::Key>(keys[table].keys) : all;
    std::vector<uint32_t> found(wanted.size());
    rows[table].Resize(wanted.size(), manifest_.tables[table].width);
    tables_[table].Find(wanted, found.data());
    tables_[table].Pull(wanted, found.data(), table::Absent::kZero, rows[table].view());
  }
}

Asker StoredRecommender::AskerFor(std::string_view user) const {
  Asker asker{.user = catalogue_.users.Find(table::IdOf(user).key)};
  asker.unknown_users = asker.user ? 0 : 1;
  return asker;
}

void StoredRecommender::AddToHistory(std::string_view item, Asker& asker) const {
  if (const auto found = catalogue_.items.Find(table::IdOf(item).key)) {
    asker.history.push_back(*found);
  } else {
    ++asker.unknown_items;
  }
}

void StoredRecommender::AddFeature(std::string_view column, std::string_view value,
                                   Asker& asker) const {
  const data::FeatureColumn* found =
      data::FindColumn(manifest_.recommender.value().user_columns, column);
  if (found == nullptr)
    throw InputError("features: the model's users have no column '{}'", Printable(column));
  found->AddKeys(data::Side::kUsers, value, data::ParseNumber(value), data::MissingWords(),
                 asker.features);
  std::vector<table::Key>& keys = asker.features;
  SortDistinct(keys);
  constexpr size_t kMostValues = 1024;
  if (keys.size() > kMostValues)
    throw InputError("features: a user may have {} values at most", FormatCount(kMostValues));
}

void StoredRecommender::ReadVectors(data::Side side, table::RowVisitor visit) const {
  constexpr size_t kPiece = 4096;
  const bool of_users = side == data::Side::kUsers;
  const data::Entities& entities = of_users ? catalogue_.users : catalogue_.items;
  for (size_t first = 0; first < entities.size(); first += kPiece) {
    const size_t count = std::min(kPiece, entities.size() - first);
    table::KeyList list;
    std::vector<Asker> askers;
    for (size_t i = first; i < first + count; ++i) {
      list.keys.push_back(entities.keys[i]);
      list.names.push_back(entities.IdOf(i).name);
      if (of_users) askers.push_back({.user = static_cast<uint32_t>(i)});
    }
    const MatrixBuffer users =
        of_users ? recommender_.UserVectors(askers, ThreadPool::InPlace()) : MatrixBuffer();
    visit({.count = count,
           .list = list,
           .weights = of_users ? users.view() : recommender_.item_vectors().Rows(first, count)});
  }
}

}  // namespace rowmill::eval
