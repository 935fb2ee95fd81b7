#include <nlohmann/json.hpp>

#include <atomic>
#include <cmath>
#include <numeric>

#include "base/json_fwd.h"
#include "base/lanes.h"
#include "base/math.h"
#include "base/memory.h"
#include "base/os/cpu_sockets.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "support.h"

namespace rowmill {
namespace {

TEST(MathTest, AgreesWithTheCLibrary) {
  Random random = TestRandom(1);
  for (int i = 0; i < 100'000; ++i) {
    const double x = (random.Uniform() - 0.5) * 1200;
    ASSERT_NEAR(Exp(x) / std::exp(x), 1, 1e-11) << x;
    ASSERT_NEAR(Log(std::exp(x)), x, 1e-11 * std::max(1.0, std::abs(x)));
    const double t = random.Uniform();
    ASSERT_NEAR(CosPi(t), std::cos(t * M_PI), 1e-11);
  }
  EXPECT_TRUE(std::isnan(Exp(NAN)));
  EXPECT_EQ(Log(1), 0);
  EXPECT_NEAR(Power(0.999, 1000), std::pow(0.999, 1000), 1e-12);
}

TEST(RandomTest, ShuffleIsUniform) {
  std::map<std::array<int, 4>, int> counts;
  for (uint64_t seed = 0; seed < 24'000; ++seed) {
    std::array items = {0, 1, 2, 3};
    TestRandom(seed).Shuffle(std::span<int>(items));
    ++counts[items];
  }
  double chi_square = 0;
  for (const auto& [order, count] : counts)
    chi_square += (count - 1000.0) * (count - 1000.0) / 1000;
  EXPECT_EQ(counts.size(), 24);
  EXPECT_LT(chi_square, 49.7);  // 23 degrees of freedom, p = 0.001.
}

bool IsSubtree(LaneRange part, LaneRange tree) {
  return part == tree ||
         (tree.size() > 1 && (IsSubtree(part, tree.left()) || IsSubtree(part, tree.right())));
}

TEST(LanesTest, WorkersOwnSubtreesThatCoverEveryLane) {
  for (uint32_t lanes = 1; lanes <= 33; ++lanes) {
    for (uint32_t workers = 1; workers <= 40; ++workers) {
      uint32_t next = 0;
      for (uint32_t rank = 0; rank < workers; ++rank) {
        const LaneRange mine = LanesOf(rank, workers, lanes);
        ASSERT_EQ(mine.begin, next);
        ASSERT_TRUE(rank >= lanes ? mine.size() == 0 : IsSubtree(mine, {0, lanes}));
        next = mine.end;
      }
      ASSERT_EQ(next, lanes);
    }
  }
}

TEST(RegionTest, KeepsItsContentsAndStaysZeroAsItGrows) {
  Region region;
  size_t filled = 0;
  for (size_t count = 1; count < 5'000'000; count *= 3) {
    region.Reserve(count * sizeof(uint32_t));
    auto* values = region.as<uint32_t>();
    for (size_t i = 0; i < count; ++i) ASSERT_EQ(values[i], i < filled ? i : 0);
    std::iota(values, values + count, 0);
    filled = count;
  }
}

TEST(RegionTest, TakingThePagesAheadChangesNoByte) {
  Region region(4 * kHugePage);
  region.as<char>()[kHugePage + 5] = 7;
  const std::span<char> ahead = region.ReserveAhead(100, 20 * kHugePage);
  EXPECT_EQ(ahead.data(), region.as<char>() + kHugePage);
  EXPECT_EQ(ahead.size(), 19 * kHugePage);
  ThreadPool pool(2);
  Populate({ahead}, pool);
  EXPECT_EQ(ahead[5], 7);
  EXPECT_EQ(std::ranges::count(ahead, 0), std::ssize(ahead) - 1);
}

TEST(ThreadPoolTest, AWaitingThreadRunsTheOldestJob) {
  ThreadPool pool(1);
  std::string order;
  ThreadPool::Job first = pool.Start("first", [&] { order += 'a'; });
  ThreadPool::Job second = pool.Start("second", [&] { order += 'b'; });
  pool.RunQueuedJob();
  EXPECT_EQ(order, "a");
  first.Wait();
  second.Wait();
  pool.RunQueuedJob();
  EXPECT_EQ(order, "ab");
}

TEST(ThreadPoolTest, RunsEachIndexAndJobOnce) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (size_t round = 0; round < 300; ++round) {
      int job_runs = 0;
      ThreadPool::Job job = pool.Start("job", [&] { ++job_runs; });
      std::vector<int> runs(round % 17);
      pool.ForEach("loop", runs.size(), [&](size_t i) { ++runs[i]; });
      job.Wait();
      ASSERT_THAT(runs, testing::Each(1));
      ASSERT_EQ(job_runs, 1);
    }
  }
}

// A thread's own memory must survive its wait for an inner loop, so it may not take on another task
// of the outer one meanwhile.
TEST(ThreadPoolTest, LoopsNestWithinLoopsAndJobs) {
  ThreadPool pool(4);
  for (size_t round = 0; round < 200; ++round) {
    std::vector<std::atomic<int>> runs(size_t{7} * 100);
    const auto nest = [&] {
      pool.ForEach("outer", 7, [&](size_t i) {
        thread_local size_t own = 0;
        own = i;
        pool.ForEachRange("inner", 100, 1 + round % 30, [&](size_t first, size_t count) {
          for (size_t j = first; j < first + count; ++j) ++runs[i * 100 + j];
        });
        EXPECT_EQ(own, i);
      });
    };
    ThreadPool::Job job = pool.Start("job", nest);
    nest();
    job.Wait();
    ASSERT_TRUE(std::ranges::all_of(runs, [](const auto& count) { return count == 2; }));
  }
}

TEST(ThreadPoolTest, ThreadsFillOneSocketsCoresBeforeTheNext) {
  // Two sockets of two cores, each with two CPUs.
  const TempFolder root;
  for (int cpu = 0; cpu < 8; ++cpu) {
    root.Write(fmt::format("cpu{}/topology/physical_package_id", cpu), std::to_string(cpu / 2 % 2));
    root.Write(fmt::format("cpu{}/topology/core_id", cpu), std::to_string(cpu % 2));
  }
  const std::vector<CpuSocket> sockets = SocketsOf({0, 1, 2, 3, 4, 5, 6, 7}, 3, root.path());
  EXPECT_THAT(sockets.at(0).cpus, testing::ElementsAre(2, 3, 6, 7));
  std::vector<int> first_cpus(8);
  for (int thread = 0; thread < 8; ++thread)
    first_cpus[thread] = SocketOfThread(sockets, thread).cpus[0];
  EXPECT_THAT(first_cpus, testing::ElementsAre(2, 2, 0, 0, 2, 2, 0, 0));
  EXPECT_EQ(SocketsOf({0, 1}, 0, root.path() + "/absent").size(), 1);
}

TEST(ThreadPoolTest, RethrowsTheFirstFailure) {
  ThreadPool pool(3);
  const auto fail_from_three = [](size_t i) {
    if (i >= 3) throw Error("index {}", i);
  };
  EXPECT_THAT([&] { pool.ForEach("loop", 9, fail_from_three); }, ThrowsWith<Error>("index 3"));
  EXPECT_THAT([&] { pool.Start("job", [] { throw Error("job"); }).Wait(); },
              ThrowsWith<Error>("job"));
}

TEST(ThreadPoolTest, DroppingAJobCancelsIt) {
  ThreadPool pool(1);
  bool ran = false;
  pool.Start("job", [&] { ran = true; });
  pool.Start("job", [] {}).Wait();
  EXPECT_FALSE(ran);
}

TEST(MachineTest, FindsTheTightestCgroupQuota) {
  const TempFolder root;
  root.Write("pod/cpu.max", "250000 100000\n");
  root.Write("pod/task/cpu.max", "max 100000\n");
  root.Write("cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
  root.Write("cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(CgroupQuota(root.path(), "0::/pod/task\n"), 2.5);
  EXPECT_EQ(CgroupQuota(root.path(), "5:memory:/job\n4:cpu,cpuacct:/job\n"), 0.5);
  root.Write("pod.slice:cri-containerd:ab/cpu.max", "300000 100000\n");
  EXPECT_EQ(CgroupQuota(root.path(), "0::/pod.slice:cri-containerd:ab\n"), 3);
  EXPECT_EQ(CgroupQuota(root.path(), "0::/\n"), std::nullopt);
}

TEST(MachineTest, FindsTheTightestCgroupMemoryLimit) {
  const TempFolder root;
  root.Write("pod/memory.max", "4096\n");
  root.Write("pod/memory.stat", "anon 1000\nfile 2000\nanon_thp 0\n");
  root.Write("pod/task/memory.max", "max\n");
  root.Write("memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.Write("memory/job/memory.limit_in_bytes", "500\n");
  root.Write("memory/job/memory.stat", "rss 1\ntotal_cache 7\ntotal_rss 300\n");
  using testing::FieldsAre;
  using testing::Optional;
  EXPECT_THAT(CgroupMemory(root.path(), "0::/pod/task\n"), Optional(FieldsAre(4096, 1000)));
  EXPECT_THAT(CgroupMemory(root.path(), "5:memory:/job\n"), Optional(FieldsAre(500, 300)));
  EXPECT_FALSE(CgroupMemory(root.path(), "5:memory:/\n").has_value());
}

TEST(JsonTest, OnlyBracketsOutsideStringsCountAsNesting) {
  const auto nested = [](size_t depth, const std::string& value) {
    return std::string(depth, '[') + value + std::string(depth, ']');
  };
  const std::string brackets = R"("\\", "\"[{[{")";
  EXPECT_EQ(ParseShallow(nested(32, brackets)), Json::parse(nested(32, brackets)));
  EXPECT_THROW(ParseShallow(nested(33, "1")), InputError);
  EXPECT_THROW(ParseShallow(nested(1, R"("]]\\", )" + nested(31, R"({"a": 1})"))), InputError);
}

// In quadratic time this would not end.
TEST(JsonTest, ReadsAMillionObjects) {
  std::string text = "[";
  for (int i = 1; i < 1'000'000; ++i) text += "{},";
  EXPECT_EQ(ParseShallow(text + "{}]").size(), 1'000'000);
}

TEST(JsonTest, GivesAnIntegerOnlyIfItIsTheSameNumber) {
  EXPECT_EQ(ParseShallow("4294967295").get<uint32_t>(), UINT32_MAX);
  EXPECT_EQ(ParseShallow("-2e3").get<int32_t>(), -2000);
  for (const char* text : {"4294967296", "-1", "0.5", "1e300", "4294967296.0"})
    EXPECT_THROW(ParseShallow(text).get<uint32_t>(), Json::exception) << text;
  for (const char* text : {"9223372036854775808", "9223372036854775808.0", "-1e19"})
    EXPECT_THROW(ParseShallow(text).get<int64_t>(), Json::exception) << text;
}

TEST(TextTest, MakesAnyBytesPrintable) {
  EXPECT_EQ(AsUtf8("café"), "café");
  EXPECT_EQ(AsUtf8("caf\xe9"), "caf\\xe9");
  EXPECT_EQ(Printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(Printable("\u009bJ°\u0100"), "\\x9bJ°\u0100");
  EXPECT_EQ(Printable("ééééé", 3), "ééé...");
  EXPECT_EQ(FormatCount(1002003), "1,002,003");
  EXPECT_EQ(FormatDuration(3725), "1h 02m");
}

}  // namespace
}  // namespace rowmill
