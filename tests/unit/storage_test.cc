// Admission, eviction, spilling and deltas, against a plain map.

#include <fmt/format.h>

#include <map>
#include <set>

#include <filesystem>
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/shard_writer.h"
#include "checkpoint/snapshot_reader.h"
#include "sim/sim_disk.h"
#include "support.h"
#include "table/spill/memory_guard.h"

namespace rowmill {
namespace {

TEST(AgeCountsTest, KeepsAsManyAsFitToWithinThreePercentOfTheAge) {
  Random random = TestRandom(1);
  for (int round = 0; round < 300; ++round) {
    std::vector<table::Age> ages(1 + random.Below(200));
    table::AgeCounts counts;
    for (table::Age& age : ages)
      counts.Add(age = static_cast<table::Age>(random.Next() >> (32 + random.Below(32))));
    std::ranges::sort(ages);
    const size_t most = random.Below(ages.size());
    EXPECT_LE(counts.Keeping(most), ages[most]);
    EXPECT_GE(counts.Keeping(most), ages[most] - ages[most] / 32);
    EXPECT_EQ(counts.Keeping(ages.size()), table::kNoAge);
  }
}

std::set<table::Key> Admitted(table::AdmissionCounter& sketch, const std::vector<table::Key>& keys,
                              uint32_t enough) {
  table::KeyList list;
  list.keys.assign(keys.begin(), keys.end());
  Buffer<uint32_t> places(keys.size());
  for (uint32_t i = 0; i < places.size(); ++i) places[i] = i;
  sketch.Admit(list, enough, places);
  std::set<table::Key> admitted;
  for (const uint32_t place : places) admitted.insert(keys[place]);
  return admitted;
}

// The keys are all of one bucket, so that it fills, and fingerprints collide.
TEST(AdmissionCounterTest, AFullBucketForgetsRareIdsWhateverTheirOrder) {
  table::AdmissionCounter forward, backward;
  table::Key next = 0;
  const auto fresh_key = [&] {
    while (table::BucketOf(++next) != 0) {
    }
    return next;
  };
  const table::Key frequent = fresh_key();
  size_t early = 0;
  for (uint32_t step = 1; step <= 30; ++step) {
    std::vector<table::Key> keys(2000);
    std::ranges::generate(keys, fresh_key);
    const std::set<table::Key> admitted = Admitted(forward, keys, 2);
    ASSERT_EQ(Admitted(backward, {keys.rbegin(), keys.rend()}, 2), admitted);
    early += admitted.size();
    for (table::AdmissionCounter* sketch : {&forward, &backward}) {
      ASSERT_THAT(Admitted(*sketch, {frequent}, 100), testing::IsEmpty());
    }
    ASSERT_LT(forward.bytes(), 9 * (table::AdmissionCounter::kMostInBucket + keys.size()));
  }
  EXPECT_GT(early, 0);
  EXPECT_LT(early, 60'000 / 200);
  EXPECT_THAT(Admitted(forward, {frequent}, 5), testing::ElementsAre(frequent));
}

// Rows of small whole numbers, which every row type keeps exactly. Momentum with mu = 1 makes the
// weights depend on the state.
struct PlainTable {
  struct Row {
    float weight = 0;
    float velocity = 0;
    uint64_t last_step = 0;
  };

  std::map<table::Key, Row> rows;
  std::map<table::Key, uint32_t> counts;

  void Push(table::Key key, uint32_t count, float gradient, uint64_t step,
            const table::Storage& storage) {
    if (!rows.contains(key) && (counts[key] += count) < storage.min_count) return;
    counts.erase(key);
    Row& row = rows[key];
    row = {row.weight - (row.velocity + gradient), row.velocity + gradient, step};
  }
};

std::string NameOf(table::Key key) { return key % 3 == 0 ? "" : fmt::format("id {}", key); }

class StorageTest : public testing::TestWithParam<int> {
 protected:
  static constexpr size_t kWidth = 3;

  StorageTest() {
    log::SetLevel(log::Level::kError);
    spec_.storage = {static_cast<kernels::RowType>(GetParam() % 3),
                     static_cast<uint32_t>(1 + random_.Below(3)),
                     {.after = GetParam() % 4 == 0 ? 0U : 1000U}};
    // With the smaller budget, the indexes are on disk too.
    const uint64_t budget = GetParam() < 6 ? 1 << 20 : 0;
    if (GetParam() % 2 == 0) disk_ = std::make_shared<table::DiskTier>(folder_.path(), budget);
    Reopen();
  }

  // On one to three servers, from the last save.
  void Reopen() {
    const auto servers = static_cast<uint32_t>(1 + random_.Below(3));
    tables_.clear();
    buckets_.clear();
    for (uint32_t i = 0; i < servers; ++i) {
      buckets_.push_back({i * table::kBuckets / servers, (i + 1) * table::kBuckets / servers});
      table::Table& table = tables_.emplace_back(spec_);
      table.Attach(disk_);
      table.set_step(step_ = saved_.step);
      checkpoint::SnapshotReader(files_, {"/m", {spec_}, saved_}, buckets_[i]).Load(0, table, [&] {
        if (table.can_spill() && random_.Below(2) == 0) table.Spill(0);
      });
    }
    plain_ = plain_when_saved_;
  }

  void Push() {
    ++step_;
    std::set<table::Key> keys;
    const uint64_t range = step_ == 1 ? 1500 : 20 + random_.Below(2000);
    for (size_t n = step_ == 1 ? 2000 : random_.Below(40); n > 0; --n)
      keys.insert(random_.Below(range));
    for (size_t server = 0; server < tables_.size(); ++server) {
      table::KeyList list;
      std::vector<float> gradients;
      std::vector<std::string> names;
      for (const table::Key key : keys) {
        if (!buckets_[server].contains(table::BucketOf(key))) continue;
        list.keys.push_back(key);
        list.counts.push_back(static_cast<uint32_t>(1 + random_.Below(2)));
        names.push_back(NameOf(key));
        // Steers the row back towards 0.
        const auto row = plain_.rows.contains(key) ? plain_.rows[key] : PlainTable::Row();
        const float gradient = row.weight - row.velocity + static_cast<float>(random_.Below(9));
        gradients.insert(gradients.end(), kWidth, gradient);
        plain_.Push(key, list.counts.back(), gradient, step_, spec_.storage);
      }
      list.names.assign(names.begin(), names.end());
      std::vector<uint32_t> rows(list.keys.size());
      tables_[server].Fetch(list.keys, rows.data());
      tables_[server].Push(list, rows.data(), {gradients.data(), rows.size(), kWidth}, step_);
    }
  }

  void Evict(table::Age cutoff) {
    for (table::Table& table : tables_) table.Evict(cutoff);
    std::erase_if(plain_.rows,
                  [&](const auto& row) { return step_ - row.second.last_step >= cutoff; });
  }

  void Save() {
    checkpoint::SaveRequest request{"/m", "", saved_.LastChecksums(), true};
    std::vector<checkpoint::ShardInfo> shards;
    for (++generation_; shards.size() != tables_.size(); request.after.clear()) {
      shards.clear();
      for (uint32_t server = 0; server < tables_.size(); ++server) {
        request.file = checkpoint::ShardFileName(generation_, server);
        table::Savable* table = &tables_[server];
        if (const auto shard =
                checkpoint::SaveShard(files_, {&table, 1}, {}, buckets_[server], request))
          shards.push_back(shard->info);
      }
    }
    deltas_ += shards[0].is_delta ? 1 : 0;
    saved_ = saved_.FollowedBy(step_, shards);
    plain_when_saved_ = plain_;

    uint64_t digest = 0;
    for (const auto& [key, row] : plain_.rows)
      digest += table::RowDigest(0, key, std::vector<float>(kWidth, row.weight));
    ASSERT_EQ(saved_.Digest(), ToHex(digest));
    ASSERT_EQ(saved_.RowsOf(0), plain_.rows.size());
    const checkpoint::SnapshotReader reader(files_, {"/m", {spec_}, saved_});
    ExpectPlain({reader.Stream(0)});
  }

  void ExpectPlain(const std::vector<table::RowStream>& streams) const {
    std::set<table::Key> seen;
    size_t counted = 0;
    for (const table::RowStream& stream : streams) {
      stream.scan({true, true, true, true, true}, [&](const table::RowPiece& piece) {
        for (size_t i = 0; i < piece.count; ++i) {
          const table::Key key = piece.list.keys[i];
          ASSERT_TRUE(seen.insert(key).second && plain_.rows.contains(key)) << key;
          const PlainTable::Row& row = plain_.rows.at(key);
          ASSERT_EQ(piece.weights[i][kWidth - 1], row.weight);
          ASSERT_EQ(piece.state[i][0], row.velocity);
          ASSERT_EQ(piece.list.names[i], NameOf(key));
          if (spec_.storage.eviction.is_on()) {
            ASSERT_EQ(piece.last_steps[i], row.last_step);
          }
        }
      });
      stream.scan_counts([&](std::span<const uint64_t> entries) { counted += entries.size(); });
    }
    ASSERT_EQ(seen.size(), plain_.rows.size());
    ASSERT_EQ(counted, plain_.counts.size());
  }

  Random random_ = TestRandom(static_cast<uint64_t>(GetParam()));
  table::TableSpec spec_{
      "t", kWidth, 0, {}, {.rule = kernels::Rule::kMomentum, .rate = 1, .beta1 = 1}};
  TempFolder folder_;
  SimDisk sim_disk_;
  SimFiles files_{sim_disk_};
  std::shared_ptr<table::DiskTier> disk_;
  std::vector<table::Table> tables_;
  std::vector<table::BucketRange> buckets_;
  uint64_t step_ = 0;
  uint64_t generation_ = 0;
  int deltas_ = 0;
  checkpoint::Snapshot saved_;
  PlainTable plain_;
  PlainTable plain_when_saved_;
};

INSTANTIATE_TEST_SUITE_P(Seeds, StorageTest, testing::Range(0, 12));

TEST_P(StorageTest, AgreesWithAMapWhateverIsDone) {
  for (int round = 0; round < 300 && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    Push();
    if (spec_.storage.eviction.is_on() && random_.Below(10) == 0)
      Evict(static_cast<table::Age>(30 + random_.Below(80)));
    for (table::Table& table : tables_) {
      if (table.can_spill() && random_.Below(5) == 0)
        table.Spill(static_cast<table::Age>(random_.Below(1000)));
    }
    if (random_.Below(6) == 0) Save();
    if (random_.Below(40) == 0) Reopen();
    if (round % 10 != 0) continue;
    std::vector<table::RowStream> streams;
    size_t rows = 0;
    for (const table::Table& table : tables_) {
      streams.push_back(table.Whole());
      rows += table.size();
    }
    ExpectPlain(streams);
    ASSERT_EQ(rows, plain_.rows.size());
  }
  EXPECT_GT(deltas_, 10);
}

TEST(EvictionTest, AnEndlessStreamOfIdsTakesNoMoreMemory) {
  table::TableSpec spec{"t", 16};
  spec.storage.eviction.max_rows = 20'000;
  table::Table table(spec);
  table::KeyList list{Buffer<table::Key>(500)};
  std::vector<uint32_t> rows(list.keys.size());
  const std::vector<float> gradient(spec.width, 1);
  size_t most_bytes = 0;
  for (uint64_t step = 1; step <= 400; ++step) {
    for (size_t i = 0; i < rows.size(); ++i) list.keys[i] = i == 0 ? 0 : step * 1000 + i;
    table.Find(list.keys, rows.data());
    ASSERT_EQ(rows[0] == kernels::kNoRow, step == 1) << "the id in every step was dropped";
    table.Push(list, rows.data(), {gradient.data(), rows.size(), spec.width, 0}, step);
    table.Evict(spec.storage.eviction.Cutoff(table.size(), [&] {
      table::AgeCounts ages;
      table.CountAges(ages);
      return ages;
    }));
    ASSERT_LE(table.size(), 20'000);
    if (step > 100) {
      ASSERT_GT(table.size(), 16'000);
      ASSERT_LE(table.bytes(), most_bytes);
    }
    most_bytes = std::max(most_bytes, table.bytes());
  }
}

}  // namespace
}  // namespace rowmill
