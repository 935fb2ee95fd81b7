// Files as one run of records, and the order in which epochs meet them.

#include "data/dataset/dataset.h"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include "data/dataset/epochs.h"
#include "data/source/record_reader.h"
#include "support.h"

namespace rowmill {
namespace {

using Lines = std::vector<std::pair<uint64_t, std::string>>;

class DatasetTest : public testing::Test {
 protected:
  TempFolder folder_;
  ThreadPool pool_{2};
};

// A piece of a file may start within quotes, among lines that look just like records.
TEST_F(DatasetTest, AnyRangeHasTheRecordsThatAStreamGives) {
  const std::vector<std::string> cells = {"a", "", "\"b,c\"", "\"say \"\"hi\"\"\"",
                                          "\"one\n1,2,3\n0,\"\"4\"\",5\n\""};
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Random random = TestRandom(seed);
    std::string text = "label,id,note\n";
    for (size_t left = seed < 2 ? 600'000 : 3000; left > 0; --left) {
      text += fmt::format("{},{},{}\n{}", random.Below(2), left, cells[random.Below(cells.size())],
                          random.Below(50) == 0 ? "\n" : "");
    }
    const std::vector<data::InputFile> files = data::FindInputFiles({folder_.Write("data", text)});
    const data::Reading reading{.options = {.quote = "double"}};
    Lines expected;
    const data::RecordList streamed = data::RecordReader(files, reading).Peek(SIZE_MAX);
    for (const data::Record& record : streamed.records)
      expected.emplace_back(record.line, record.text);

    data::Dataset dataset(files, {.reading = reading}, pool_);
    ASSERT_EQ(dataset.size(), expected.size());
    dataset.Hold({0, dataset.size()});
    Lines found;
    while (found.size() < dataset.size()) {
      const uint64_t end = std::min(found.size() + 1 + random.Below(900), dataset.size());
      dataset.Read({found.size(), end}, [&](const data::Record& record) {
        found.emplace_back(record.line, record.text);
      });
    }
    ASSERT_TRUE(found == expected) << "seed " << seed;
  }
}

class EpochsTest : public DatasetTest {
 protected:
  static constexpr size_t kRecords = 300'001;  // More than two windows.

  EpochsTest() {
    std::string text = "label,id\n";
    for (size_t i = 0; i < kRecords; ++i) text += fmt::format("{},{}\n", i % 2, i);
    dataset_.emplace(data::FindInputFiles({folder_.Write("data", text)}),
                     data::Dataset::Options{.lanes = 8}, pool_);
  }

  std::vector<table::Key> IdsOf(const data::PassOptions& pass, int threads = 1) {
    ThreadPool pool(threads);
    data::Epochs epochs(dataset_.value(), schema_, {.pass = pass, .hold_out = {{.share = 0.1}}},
                        pool);
    std::vector<table::Key> ids;
    for (const auto source = epochs.Start(pass); const data::Batch* batch = source->Next();) {
      for (const uint32_t position : batch->fields[0].positions)
        ids.push_back(batch->tables[0].keys[position]);
    }
    held_out_ = {};
    if (pass.portion == data::Portion::kNotHeldOut) epochs.HeldOut().Read(SIZE_MAX, held_out_);
    return ids;
  }

  const data::Schema schema_{
      .columns = {{"label", data::ColumnKind::kLabel}, {"id", data::ColumnKind::kCategorical}},
      .targets = std::vector<data::Target>(1)};
  std::optional<data::Dataset> dataset_;
  data::PassOptions pass_{.batch = 1000, .lanes = 8, .shuffle_epoch = 0};
  data::RecordList held_out_;
};

TEST_F(EpochsTest, EachRecordIsTrainedOnOnceOrHeldOut) {
  pass_.portion = data::Portion::kNotHeldOut;
  std::vector<table::Key> ids = IdsOf(pass_);
  EXPECT_NEAR(held_out_.records.size(), kRecords * 0.1, 700);
  for (const data::Record& record : held_out_.records) ids.push_back(record.number);
  std::ranges::sort(ids);
  std::vector<table::Key> all(kRecords);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_TRUE(ids == all);
}

TEST_F(EpochsTest, EachBatchDrawsOnTheWholeInput) {
  const std::vector<table::Key> ids = IdsOf(pass_);
  for (size_t first = 0; first + 1000 <= ids.size(); first += 1000) {
    std::set<size_t> twentieths;
    for (size_t i = first; i < first + 1000; ++i) twentieths.insert(ids[i] * 20 / kRecords);
    ASSERT_EQ(twentieths.size(), 20) << first;
  }
}

TEST_F(EpochsTest, TheOrderFollowsFromTheStepAndTheEpochAlone) {
  const std::vector<table::Key> all = IdsOf(pass_);
  EXPECT_TRUE(IdsOf(pass_, 3) == all);

  std::vector<table::Key> shared;
  for (uint32_t rank = 0; rank < 3; ++rank) {
    data::PassOptions own = pass_;
    own.own_lanes = LanesOf(rank, 3, 8);
    for (const table::Key id : IdsOf(own)) shared.push_back(id);
  }
  EXPECT_TRUE(std::multiset(shared.begin(), shared.end()) == std::multiset(all.begin(), all.end()));

  pass_.first_batch = 100;
  EXPECT_TRUE(IdsOf(pass_, 2) == std::vector(all.begin() + 100'000, all.end()));
  pass_.first_batch = 0;
  pass_.shuffle_epoch = 1;
  EXPECT_FALSE(IdsOf(pass_) == all);
}

}  // namespace
}  // namespace rowmill
