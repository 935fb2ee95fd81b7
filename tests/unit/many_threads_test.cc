// Work that threads share by ranges of keys, rows or files gives the bits of one thread.

#include <map>
#include <numeric>
#include <set>

#include "base/text.h"
#include "checkpoint/snapshot_reader.h"
#include "checkpoint/split_save.h"
#include "support.h"

namespace rowmill {
namespace {

// Each row's name, weights and state, by its key. The index must lead to the same weights.
std::map<table::Key, std::pair<std::string, std::vector<float>>> EveryRow(
    const table::Table& table) {
  std::map<table::Key, std::pair<std::string, std::vector<float>>> rows;
  const size_t width = table.spec().width;
  table.Whole().scan({.keys = true, .names = true, .weights = true, .state = true},
                     [&](const table::RowPiece& piece) {
                       std::vector<uint32_t> found(piece.count);
                       std::vector<float> pulled(piece.count * width);
                       table.Find(piece.list.keys, found.data());
                       table.Pull(piece.list.keys, found.data(), table::Absent::kZero,
                                  {pulled.data(), piece.count, width});
                       for (size_t i = 0; i < piece.count; ++i) {
                         auto& [name, values] = rows[piece.list.keys[i]];
                         name = piece.list.names[i];
                         values.assign(&pulled[i * width], &pulled[i * width] + width);
                         values.insert(values.end(), piece.state[i],
                                       piece.state[i] + piece.state.cols);
                       }
                     });
  return rows;
}

// Steps of new and old keys, among which the index grows several times.
table::Table Trained(const table::TableSpec& spec, size_t keys, ThreadPool& pool) {
  table::Table table(spec);
  for (uint64_t step = 1; step <= 4; ++step) {
    table::KeyList list{.keys = Buffer<table::Key>(keys)};
    std::iota(list.keys.begin(), list.keys.end(), step * keys / 3);
    std::vector<std::string> names(keys);
    for (size_t i = 0; i < keys; ++i)
      list.names.push_back(names[i] = std::to_string(list.keys[i] % 1000));
    std::vector<uint32_t> rows(keys);
    const std::vector<float> gradients(keys * spec.width, static_cast<float>(step));
    table.Find(list.keys, rows.data());
    table.Push(list, rows.data(), {gradients.data(), keys, spec.width}, step, pool);
  }
  return table;
}

table::TableSpec SpecOfWidth(size_t width, uint32_t min_count = 1) {
  return {.name = std::to_string(width),
          .width = width,
          .initializer = {.seed = 1, .scale = 1, .random_width = width},
          .storage = {.min_count = min_count}};
}

TEST(ManyThreadsTest, MakeAndUpdateOneTablesRowsAsOneThreadDoes) {
  ThreadPool pool(4);
  const auto alone = EveryRow(Trained(SpecOfWidth(2), 15'000, ThreadPool::InPlace()));
  EXPECT_EQ(alone.size(), 30'000);
  EXPECT_EQ(EveryRow(Trained(SpecOfWidth(2), 15'000, pool)), alone);
}

TEST(ManyThreadsTest, ASaveInSeveralFilesHoldsWhatOneFileDoes) {
  ThreadPool pool(3);
  const TempFolder folder;
  const std::vector<table::TableSpec> specs = {SpecOfWidth(2),
                                               SpecOfWidth(5, 2),
                                               SpecOfWidth(1),
                                               {.name = "layer", .width = 4, .dense_rows = 9}};
  std::array tables = {Trained(specs[0], 3000, pool), Trained(specs[1], 600, pool),
                       table::Table(specs[2])};
  table::DenseTable dense(specs[3], {});
  const std::vector<table::Savable*> all = {&tables[0], &tables[1], &tables[2], &dense};
  const std::vector<std::string> names = {"2", "5", "1", "layer"};
  const checkpoint::WrittenShard one =
      checkpoint::SaveShard(io::SystemFiles(), all, names, {},
                            {.folder = folder.path(), .file = checkpoint::ShardFileName(1, 0)})
          .value();

  checkpoint::Snapshot saved;
  for (const checkpoint::WrittenShard& shard : checkpoint::SaveInFiles(
           io::SystemFiles(), all, names, {}, {.folder = folder.path()}, 2, 7, pool)) {
    saved.shards.push_back(shard.info);
    EXPECT_LT(shard.info.bytes, one.info.bytes / 4);
  }
  EXPECT_EQ(saved.Digest(), ToHex(one.info.digest));
  EXPECT_EQ(saved.RowsOf(3), 9);
  const auto counts_of = [](const table::Table& table) {
    std::multiset<uint64_t> counts;
    table.Whole().scan_counts(
        [&](std::span<const uint64_t> some) { counts.insert(some.begin(), some.end()); });
    return counts;
  };
  EXPECT_FALSE(counts_of(tables[1]).empty());
  for (ThreadPool* loading : {&pool, &ThreadPool::InPlace()}) {
    const checkpoint::SnapshotReader reader(io::SystemFiles(), {folder.path(), specs, saved}, {},
                                            *loading);
    for (size_t i = 0; i < tables.size(); ++i) {
      table::Table loaded(specs[i]);
      reader.Load(i, loaded);
      EXPECT_EQ(EveryRow(loaded), EveryRow(tables[i]));
      EXPECT_EQ(counts_of(loaded), counts_of(tables[i]));
    }
  }
}

}  // namespace
}  // namespace rowmill
