#include "table/table.h"

#include <map>
#include <numeric>
#include <set>

#include "base/thread_pool.h"
#include "kernels/sparse/rows.h"
#include "support.h"
#include "table/keys/deduplicator.h"
#include "table/lane_sum.h"

namespace rowmill {
namespace {

TEST(KeyTest, IntegersAreTheirOwnKeysAndTextKeepsItsName) {
  EXPECT_EQ(table::IdOf("0").key, 0);
  EXPECT_EQ(table::IdOf("9007199254740993").key, 9007199254740993);
  EXPECT_EQ(table::IdOf("18446744073709551615").key, UINT64_MAX);
  EXPECT_EQ(table::IdOf("260.00").key, 260);
  EXPECT_EQ(table::IdOf("-7.0").key, table::IdOf("-7").key);
  EXPECT_EQ(table::IdOf("").key, table::kMissingKey);

  const std::vector<std::string> texts = {"0",
                                          "1",
                                          "-1",
                                          "-2",
                                          "-9223372036854775808",
                                          "9223372036854775808",
                                          "18446744073709551615",
                                          "18446744073709551616",
                                          "-9223372036854775809",
                                          "01",
                                          "1.",
                                          "1.5",
                                          "+1",
                                          "1e0",
                                          "-",
                                          "é",
                                          ""};
  std::set<table::Key> keys;
  for (const std::string& text : texts) {
    EXPECT_TRUE(keys.insert(table::IdOf(text).key).second) << text;
    EXPECT_EQ(table::TextOf(table::IdOf(text)), text);
  }
}

TEST(KeyIndexTest, AgreesWithAMapAsItGrows) {
  table::KeyIndex index;
  std::vector<table::Key> all = {0, UINT64_MAX};
  index.Append(all);
  Random random = TestRandom(1);
  while (all.size() < 700'000) {
    std::vector<table::Key> fresh(1 + random.Below(all.size()));
    for (size_t i = 0; i < fresh.size(); ++i) fresh[i] = (all.size() + i) << (i % 2 == 0 ? 0 : 32);
    std::vector<uint32_t> rows(fresh.size());
    index.Find(fresh, rows.data());
    ASSERT_EQ(std::ranges::count(rows, kernels::kNoRow), fresh.size());
    index.Append(fresh);
    all.insert(all.end(), fresh.begin(), fresh.end());
  }
  std::vector<uint32_t> rows(all.size());
  index.Find(all, rows.data());
  for (size_t i = 0; i < all.size(); ++i) ASSERT_EQ(rows[i], i);
  std::vector<table::Key> middle(1000);
  index.KeysOfRows(5, middle);
  EXPECT_TRUE(std::equal(middle.begin(), middle.end(), all.begin() + 5));
  EXPECT_LE(index.bytes(), 26 * index.size());
}

ROWMILL_ON_EVERY_ISA(DeduplicatorTest);

TEST_P(DeduplicatorTest, NumbersKeysByFirstAppearance) {
  table::Deduplicator deduplicator;
  Random random = TestRandom(2);
  for (int round = 0; round < 200; ++round) {
    std::vector<table::Key> keys(round % 27 == 0 ? 20'000 + round * 300 : random.Below(300));
    const uint64_t range = 1 + random.Below(round % 2 == 0 ? 100'000 : 1000);
    for (table::Key& key : keys) key = random.Below(range) << (round % 54);
    std::vector<uint32_t> positions(keys.size());
    Buffer<table::Key> distinct;
    deduplicator.Run(keys, positions.data(), distinct);
    std::map<table::Key, size_t> expected;
    for (size_t i = 0; i < keys.size(); ++i) {
      ASSERT_EQ(positions[i], expected.emplace(keys[i], expected.size()).first->second);
      ASSERT_EQ(distinct[positions[i]], keys[i]);
      ASSERT_EQ(keys[deduplicator.occurrences()[positions[i]]], keys[i]);
    }
    ASSERT_EQ(distinct.size(), expected.size());
  }
}

class TableTest : public testing::Test {
 protected:
  static std::vector<float> Pull(const table::Table& table, const std::vector<table::Key>& keys,
                                 table::Absent absent = table::Absent::kInitial) {
    std::vector<uint32_t> rows(keys.size());
    std::vector<float> out(keys.size() * 3);
    table.Find(keys, rows.data());
    table.Pull(keys, rows.data(), absent, {out.data(), keys.size(), 3});
    return out;
  }

  static void PushOnes(table::Table& table, const std::vector<table::Key>& keys,
                       ThreadPool& pool = ThreadPool::InPlace()) {
    table::KeyList list;
    list.keys.assign(keys.begin(), keys.end());
    std::vector<uint32_t> rows(keys.size());
    table.Find(keys, rows.data());
    table.Push(list, rows.data(), {std::vector<float>(3, 1).data(), keys.size(), 3, 0}, 1, pool);
  }

  const table::TableSpec spec_{
      "t", 3, 0, {7, 0.5, 2}, {.rule = kernels::Rule::kMomentum, .rate = 1, .weight_decay = 0.5}};
};

TEST_F(TableTest, PullingMakesNoRow) {
  const table::Table table(spec_);
  const std::vector<float> first = Pull(table, {5});
  EXPECT_THAT(first, testing::ElementsAre(testing::FloatNear(0, 0.5), testing::Ne(0), 0));
  EXPECT_NE(first, Pull(table, {6}));
  EXPECT_THAT(Pull(table, {5}, table::Absent::kZero), testing::Each(0));
  EXPECT_EQ(table.size(), 0);
}

TEST_F(TableTest, ARowStartsFromWhatWasPulledAndMovesOnlyWhenPushed) {
  table::Table table(spec_);
  std::vector<float> expected = Pull(table, {0});
  for (float& weight : expected) weight -= 1 + weight / 2;
  PushOnes(table, {9, 0});
  PushOnes(table, {9, 4});
  EXPECT_THAT(Pull(table, {0}), testing::Pointwise(testing::FloatNear(1e-6), expected));
  EXPECT_EQ(table.size(), 3);
}

TEST_F(TableTest, OrderOfCreationDoesNotMatter) {
  table::Table forward(spec_), backward(spec_);
  std::vector<table::Key> keys;
  for (table::Key key = 0; key < 3000; ++key) keys.push_back(key);
  PushOnes(forward, keys);
  PushOnes(backward, {keys.rbegin(), keys.rend()});
  EXPECT_EQ(Pull(forward, keys), Pull(backward, keys));
}

TEST_F(TableTest, ThreadsShareAPushWithoutChangingIt) {
  ThreadPool pool(3);
  std::vector<table::Key> keys(3 * table::Table(spec_).keys_for_a_thread() + 5);
  std::iota(keys.begin(), keys.end(), 0);
  for (const kernels::RowType type : {kernels::RowType::kFp32, kernels::RowType::kBf16}) {
    table::TableSpec spec = spec_;
    spec.storage.type = type;
    table::Table alone(spec), shared(spec);
    for (int step = 0; step < 2; ++step) {
      PushOnes(alone, keys);
      PushOnes(shared, keys, pool);
    }
    EXPECT_EQ(Pull(shared, keys), Pull(alone, keys));
  }
}

TEST_F(TableTest, PushesFromTheSameWeightsEndAsTheirSumWould) {
  Random random = TestRandom(4);
  const table::KeyList list{Buffer<table::Key>(1, 5)};
  using enum kernels::Rule;
  for (const auto& [rule, split] :
       {std::pair{kAdagrad, 2U}, {kRowwiseAdagrad, 0}, {kRowwiseAdagrad, 2}}) {
    const table::TableSpec spec{
        "t",
        3,
        0,
        {7, 0.5, 2},
        {.rule = rule, .rate = 0.1, .vector_width = split, .epsilon = 0.01}};
    table::Table together(spec), apart(spec);
    uint32_t row = kernels::kNoRow, own_row = kernels::kNoRow;
    for (uint64_t step = 1; step <= 20; ++step) {
      const std::vector<float> seen = Pull(apart, {5});
      std::vector<float> sum(3);
      for (int worker = 0; worker < 4; ++worker) {
        std::vector<float> gradient(3);
        for (size_t j = 0; j < 3; ++j) sum[j] += gradient[j] = 0.5 + random.Normal();
        apart.MergeLateSteps(list.keys, &own_row, {seen.data(), 1, 3}, {gradient.data(), 1, 3},
                             step);
        apart.Push(list, &own_row, {gradient.data(), 1, 3}, step);
      }
      together.Push(list, &row, {sum.data(), 1, 3}, step);
    }
    EXPECT_THAT(Pull(apart, {5}),
                testing::Pointwise(testing::FloatNear(1e-4), Pull(together, {5})));
  }
}

// Each lane adds some random rows.
class RandomLanes final : public table::LaneGradients {
 public:
  RandomLanes(uint32_t lanes, size_t distinct, size_t width, Random& random, size_t each = 7)
      : each_(each), values_(lanes * each_, width, random), positions_(lanes * each_) {
    for (uint32_t& position : positions_) position = random.Below(distinct);
  }

  void AddLane(uint32_t lane, Matrix sums) const override {
    kernels::Scatter(values_.view().Rows(lane * each_, each_), {&positions_[lane * each_]}, sums);
  }
  void ForEachTouched(LaneRange lanes,
                      FunctionRef<void(std::span<const uint32_t>)> visit) const override {
    visit({&positions_[lanes.begin * each_], lanes.size() * each_});
  }

  float Expected(LaneRange lanes, size_t position, size_t column) const {
    if (lanes.size() > 1)
      return Expected(lanes.left(), position, column) + Expected(lanes.right(), position, column);
    float sum = 0;
    for (size_t i = lanes.begin * each_; i < lanes.end * each_; ++i) {
      if (positions_[i] == position) sum += values_.view()[i][column];
    }
    return sum;
  }

 private:
  size_t each_;
  TestMatrix values_;
  std::vector<uint32_t> positions_;
};

TEST(LaneSumTest, AddsInTheLaneTreeBitForBit) {
  Random random = TestRandom(3);
  for (uint32_t lanes = 1; lanes <= 11; ++lanes) {
    for (const size_t distinct : {2, 20, 400}) {
      const size_t width = 1 + random.Below(20);
      const RandomLanes gradients(lanes, distinct, width, random);
      std::vector<float> sums(distinct * width, 99);
      table::SumLanes(gradients, lanes, {sums.data(), distinct, width});
      for (size_t i = 0; i < sums.size(); ++i)
        ASSERT_EQ(sums[i], gradients.Expected({0, lanes}, i / width, i % width));
    }
  }
}

TEST(LaneSumTest, ManyThreadsSumAsOneDoes) {
  constexpr size_t kDistinct = 20'000;
  constexpr size_t kWidth = 3;
  Random random = TestRandom(4);
  ThreadPool pool(4);
  table::SharedLaneSum shared;
  for (const uint32_t lanes : {2, 7, 13, 32}) {
    const RandomLanes gradients(lanes, kDistinct, kWidth, random, 3000);
    std::vector<float> alone(kDistinct * kWidth);
    std::vector<float> together(alone.size(), 1);
    table::SumLanes(gradients, lanes, {alone.data(), kDistinct, kWidth});
    EXPECT_TRUE(shared.Sum(gradients, lanes, 16, pool, {together.data(), kDistinct, kWidth}));
    EXPECT_EQ(alone, together) << lanes;
  }
}

}  // namespace
}  // namespace rowmill
