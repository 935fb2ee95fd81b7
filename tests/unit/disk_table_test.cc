#include "table/spill/disk_table.h"

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <map>
#include <numeric>

#include "io/file_system.h"
#include "support.h"
#include "table/table.h"

namespace rowmill {
namespace {

struct StoredRow {
  float word = 0;
  std::string name;
  uint32_t changed_in = 0;

  bool operator==(const StoredRow&) const = default;
};
using StoredRows = std::map<table::Key, StoredRow>;

void AddAll(const table::RowBlock& block, StoredRows& rows) {
  for (size_t i = 0; i < block.size(); ++i) {
    const StoredRow row{.word = block.words()[i][block.words().cols - 1],
                        .name = std::string(block.name(i)),
                        .changed_in = block.changed_in(i)};
    ASSERT_TRUE(rows.emplace(block.keys()[i], row).second) << "twice: " << block.keys()[i];
  }
}

class DiskTableTest : public testing::TestWithParam<uint64_t> {};

INSTANTIATE_TEST_SUITE_P(Seeds, DiskTableTest, testing::Range<uint64_t>(0, 4));

// Logs are small here, so that they are often split and rewritten. The last seed's rows are wider
// than a page.
TEST_P(DiskTableTest, AgreesWithAMapInBoundedRoom) {
  const bool is_wide = GetParam() == 3;
  const size_t stride = is_wide ? 40'000 : 30;
  const uint64_t keys = is_wide ? 12 : 20'000;
  const TempFolder folder;
  const auto tier = std::make_shared<table::DiskTier>(folder.path(), GetParam() * 25'000);
  table::DiskTable disk(tier, stride, /*most_rows_of_a_log=*/keys / 8 + 2);
  Random random = TestRandom(GetParam());
  StoredRows expected;
  for (uint32_t round = 0; round < 150 && !HasFailure(); ++round) {
    table::RowBlock block(stride);
    for (uint64_t n = random.Below(keys / 4); n > 0; --n) {
      const StoredRow row{.word = static_cast<float>(random.Uniform()),
                          .name = std::string(random.Below(20), 'x'),
                          .changed_in = round};
      const table::Key key = random.Below(keys);
      if (expected.emplace(key, row).second)
        block.Add(key, std::vector(stride, row.word).data(), row.name, row.changed_in);
    }
    disk.Add(block);

    std::vector<table::Key> wanted(random.Below(keys / 4));
    for (table::Key& key : wanted) key = random.Below(keys + keys / 2);
    StoredRows leaving;
    for (const table::Key key : wanted) leaving.insert(expected.extract(key));
    StoredRows taken;
    disk.Take(wanted, [&](const table::RowBlock& rows) { AddAll(rows, taken); });
    ASSERT_TRUE(taken == leaving);
    ASSERT_EQ(disk.size(), expected.size());
  }
  StoredRows scanned;
  disk.Scan([&](const table::RowBlock& rows) { AddAll(rows, scanned); });
  EXPECT_TRUE(scanned == expected);
  EXPECT_LE(tier->file_bytes(), 3 * keys * (stride * sizeof(float) + 36));
  EXPECT_THAT(io::SystemFiles().List(folder.path()), testing::IsEmpty());
}

// Files cannot grow beyond so many bytes while it lives.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{.rlim_cur = bytes, .rlim_max = before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::ignore = std::signal(SIGXFSZ, handler_);
  }

 private:
  sighandler_t handler_;
  rlimit before_{};
};

TEST(DiskTierTest, AFullDiskLosesNoRow) {
  constexpr size_t kRows = 30'000;
  table::KeyList list{Buffer<table::Key>(kRows)};
  std::iota(list.keys.begin(), list.keys.end(), 0);
  const std::vector<float> weights(list.keys.begin(), list.keys.end());
  for (const rlim_t room : {0, 100'000, 300'000, 700'000}) {
    const TempFolder folder;
    table::Table table({"t", 1});
    table.Attach(std::make_shared<table::DiskTier>(folder.path(), 1 << 20));
    table.Restore(list, {weights.data(), kRows, 1}, {});
    {
      const FileSizeLimit limit(room);
      EXPECT_THAT([&] { table.Spill(0); }, ThrowsWith<Error>("cannot spill rows"));
    }
    EXPECT_EQ(table.spilled() != 0, room != 0);
    EXPECT_EQ(table.size(), kRows);
    std::vector<uint32_t> rows(kRows);
    std::vector<float> pulled(kRows);
    table.Fetch(list.keys, rows.data());
    table.Pull(list.keys, rows.data(), table::Absent::kZero, {pulled.data(), kRows, 1});
    EXPECT_EQ(pulled, weights);
  }
}

}  // namespace
}  // namespace rowmill
