// Training click models on a simulated cluster.

#include <fmt/format.h>

#include <set>

#include "cluster/rpc/protocol.h"
#include "sim/sim_job.h"
#include "store/worker.h"
#include "support.h"
#include "train/click/click_task.h"

namespace rowmill {
namespace {

constexpr size_t kRows = 240;

class SimClusterTest : public testing::Test {
 protected:
  SimClusterTest() {
    LogOnlyWhenReplaying();
    Random random = TestRandom(1);
    for (const size_t rows : {kRows - 43, size_t{40}, size_t{3}}) {
      std::string text = "label,user,x\n";
      for (size_t i = 0; i < rows; ++i) {
        const uint64_t user = random.Below(60);
        text +=
            fmt::format("{},u{},{}\n", random.Below(4) <= user % 3 ? 1 : 0, user, random.Normal());
      }
      options_.data.push_back(folder_.Write(fmt::format("{}.csv", rows), text));
      if (rows == 40) options_.test = {folder_.Write("test.csv", text)};
    }
    options_.out = kSimModel;
    options_.model.model = "deepfm";
    options_.model.dim = 2;
    options_.model.hidden = {3};
    options_.steps.batch = 40;
    options_.steps.epochs = "2";
    options_.checkpoint_every = 4;
  }

  // Ids are admitted and evicted by both rules, and most checkpoints are deltas.
  static train::TrainOptions WithLargeTables(train::TrainOptions options) {
    options.storage = {2, 24, 45, "bf16"};
    options.model = {"fm", 2};
    options.steps.batch = 8;
    options.checkpoint_every = 2;
    return options;
  }

  static train::TrainResult TrainAlone(const train::TrainOptions& options, SimDisk& disk) {
    SimFiles files(disk);
    ThreadPool pool(1);
    store::LocalWorker worker(files, pool);
    return train::Train(options, worker, files, pool);
  }

  static std::string DigestAlone(const train::TrainOptions& options) {
    SimDisk disk;
    return TrainAlone(options, disk).manifest.snapshot.Digest();
  }

  TempFolder folder_;
  train::TrainOptions options_;
};

TEST_F(SimClusterTest, AnyClusterGivesTheOneProcessModel) {
  for (const int64_t lanes : {1, 5, 8}) {
    for (const char* shard : {"records", "files"}) {
      options_.steps.lanes = lanes;
      options_.steps.shard = shard;
      const std::string expected = DigestAlone(options_);
      for (const auto& [workers, servers] : {std::pair{1U, 1U}, {2, 1}, {3, 2}, {7, 3}, {9, 40}}) {
        SCOPED_TRACE(fmt::format("{} lanes of {}, {} + {}", lanes, shard, workers, servers));
        SimWorld world(0, {});
        SimJob job(world, options_, workers, servers);
        job.StartAll();
        ASSERT_TRUE(world.Run(kLongestJob));
        for (const cluster::TaskName task : job.tasks) ASSERT_EQ(job[task].exit(), "");
        ASSERT_EQ(SavedDigest(world), expected);
        EXPECT_EQ(job.result.value().state.examples, 2 * kRows);
        EXPECT_LT(world.now(), 2) << "something waited for a timer";
      }
    }
  }
}

TEST_F(SimClusterTest, FaultsEndInTheSameModelOrAClearError) {
  std::vector<train::TrainOptions> variants(5, options_);
  variants[1].steps.shard = "files";
  variants[2].steps.epochs = variants[3].steps.epochs = "auto";
  variants[2].optimizers.lr = variants[3].optimizers.lr = 2;
  variants[2].steps.batch = variants[3].steps.batch = kRows;
  variants[3].valid = options_.test;
  variants[4] = WithLargeTables(options_);
  std::vector<std::string> expected;
  std::ranges::transform(variants, std::back_inserter(expected), DigestAlone);

  SimWorld::Counts all;
  int finished = 0, failed = 0;
  const uint64_t first = FromEnvironment("ROWMILL_FIRST_SCHEDULE", 0);
  const uint64_t count = FromEnvironment("ROWMILL_SCHEDULES", 150);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(fmt::format("schedule {}", seed));
    Random random = TestRandom(seed);
    const size_t variant = (4 + random.Below(7)) % variants.size();
    const bool heal = random.Below(4) != 0;
    SimWorld world(seed,
                   {random.Uniform() * 0.05, random.Uniform() * 0.1, random.Uniform() * 0.05});
    SimJob job(world, variants[variant], 1 + random.Below(4), 1 + random.Below(3));
    const bool resizes = seed % 2 == 1;
    resizes ? ScheduleComingAndGoing(world, job, random) : job.StartAll();
    bool struck_after_the_end = false;
    ScheduleFaults(world, job, random, heal, struck_after_the_end);
    ASSERT_TRUE(world.Run(kLongestJob)) << "a task hangs";

    const std::string digest = SavedDigest(world);
    if (heal || !digest.empty()) {
      ASSERT_EQ(digest, expected[variant]) << world.On("server 0").exit().value_or("");
      ++finished;
    } else {
      variants[variant].resume = true;
      for (const cluster::TaskName task : job.tasks) {
        if (world.IsRunning(task.ToString())) job[task].Kill();
      }
      ASSERT_EQ(TrainAlone(variants[variant], world.disk()).manifest.snapshot.Digest(),
                expected[variant]);
      variants[variant].resume = false;
      ++failed;
    }
    for (const cluster::TaskName task : job.tasks) {
      if (resizes && task.role == cluster::Role::kWorker) continue;
      const std::string exit = job[task].exit().value_or("killed");
      if (heal && !struck_after_the_end) {
        EXPECT_EQ(exit, "") << task.ToString();
      } else if (digest.empty()) {
        EXPECT_THAT(exit, testing::ContainsRegex(
                              "killed|(lost|reach) (worker|server) [0-9]|[0-9] did not join|has "
                              "had fewer|store does not answer|is saving into"));
      }
    }
    all.lost += world.counts().lost;
    all.duplicated += world.counts().duplicated;
    all.torn_saves += world.counts().torn_saves;
    all.outages += world.counts().outages;
  }
  fmt::print(
      "{} finished, {} ended in an error; {} messages lost, {} duplicated, {} saves torn, {} "
      "outages\n",
      finished, failed, all.lost, all.duplicated, all.torn_saves, all.outages);
  if (count >= 100) {
    EXPECT_GT(std::min({all.lost, all.duplicated, all.torn_saves, all.outages,
                        static_cast<uint64_t>(failed)}),
              5);
  }
}

TEST_F(SimClusterTest, WorkersComeAndGoAndNoStepIsTakenTwice) {
  options_.checkpoint_every.reset();
  std::vector<train::TrainOptions> variants = {options_, WithLargeTables(options_), options_};
  variants[2].model = {.dim = 2, .hidden = {3}};  // It rewinds its counts for each epoch.
  std::vector<std::string> expected;
  std::ranges::transform(variants, std::back_inserter(expected), DigestAlone);
  uint64_t resizes = 0;
  const uint64_t first = FromEnvironment("ROWMILL_FIRST_SCHEDULE", 0);
  for (uint64_t seed = first; seed < first + FromEnvironment("ROWMILL_SCHEDULES", 150); ++seed) {
    SCOPED_TRACE(fmt::format("schedule {}", seed));
    Random random = TestRandom(seed);
    SimWorld world(seed, {.loss = 0.02, .duplication = 0.05, .slowness = 0.02});
    SimJob job(world, variants[seed % 3], 1 + random.Below(5), 1 + random.Below(3));
    ScheduleComingAndGoing(world, job, random);
    ASSERT_TRUE(world.Run(kLongestJob)) << "a task hangs";
    ASSERT_EQ(SavedDigest(world), expected[seed % 3]) << world.On("server 0").exit().value();
    std::set<uint64_t> taken = {1};
    for (size_t i = 1; i < job.steps.size(); ++i) {
      ASSERT_TRUE(taken.insert(job.steps[i].first).second) << "the job went back";
      resizes += job.steps[i].second != job.steps[i - 1].second ? 1 : 0;
    }
    if (job.result) {
      EXPECT_EQ(job.result->state.examples, 2 * kRows);
      // Workers that meet again after the last step find a finished model.
      EXPECT_THAT(job.result->resumed_from_step, testing::AnyOf(0, job.result->state.steps));
    }
  }
  EXPECT_GE(resizes, FromEnvironment("ROWMILL_SCHEDULES", 150) / 10);
}

TEST_F(SimClusterTest, AJobThatResizesGoesOnThoughNoTaskRemembersIt) {
  for (const char* dim : {"2", "3"}) {
    SimWorld world(0, {});
    SimJob job(world, options_, 3, 1);
    job.Resize(1);
    job.StartAll();
    world.AtCall(100, [&] {
      for (const cluster::TaskName task : job.tasks) job[task].Kill();
      world.At(world.now() + 1, [&] {
        for (const cluster::TaskName task : job.tasks) job.Start(task, {{"--dim", dim}});
      });
    });
    ASSERT_TRUE(world.Run(kLongestJob));
    if (dim == std::string("2")) {
      EXPECT_EQ(SavedDigest(world), DigestAlone(options_));
      EXPECT_GT(job.result.value().resumed_from_step, 0);
    } else {
      EXPECT_THAT(world.On("server 0").exit().value(), testing::HasSubstr("Add --resume"));
    }
  }
}

TEST_F(SimClusterTest, WithTooFewWorkersTheJobWaitsAndThenSavesEveryStep) {
  options_.checkpoint_every.reset();
  options_.steps.batch = 8;
  for (const uint32_t survivors : {0U, 1U}) {
    SimWorld world(0, {});
    SimJob job(world, options_, 3, 2);
    job.Resize(2);
    job.StartAll();
    world.AtCall(200, [&] {
      for (uint32_t worker = 0; worker < 3 - survivors; ++worker) job[job.tasks[worker]].Kill();
    });
    ASSERT_TRUE(world.Run(kLongestJob));
    EXPECT_GT(world.now(), cluster::Timeouts().timeout);
    train::TrainOptions resumed = options_;
    resumed.resume = true;
    const train::TrainResult result = TrainAlone(resumed, world.disk());
    EXPECT_GE(result.resumed_from_step, job.steps.back().first);
    EXPECT_EQ(result.manifest.snapshot.Digest(), DigestAlone(options_));
    EXPECT_EQ(world.On("server 0").exit(),
              fmt::format("the job needs 2 workers, and has had fewer for 60 s. Step {} is saved "
                          "in /model; add --resume to go on",
                          result.resumed_from_step));
  }
}

TEST_F(SimClusterTest, AsyncTrainsOnEveryRowOnceThroughFaults) {
  for (uint64_t seed = 0; seed < FromEnvironment("ROWMILL_SCHEDULES", 150) / 2; ++seed) {
    SCOPED_TRACE(fmt::format("schedule {}", seed));
    Random random = TestRandom(seed);
    options_.steps.shard = seed % 3 == 0 ? "files" : "records";
    SimWorld world(seed, {0.02, 0.1, 0.03});
    SimJob job(world, seed % 4 == 1 ? WithLargeTables(options_) : options_, 2 + random.Below(3),
               1 + random.Below(2), std::array<uint64_t, 3>{0, 2, INT64_MAX}[random.Below(3)]);
    job.StartAll();
    bool struck_after_the_end = false;
    ScheduleFaults(world, job, random, true, struck_after_the_end);
    ASSERT_TRUE(world.Run(kLongestJob)) << "a task hangs";
    ASSERT_NE(SavedDigest(world), "") << job[cluster::TaskName()].exit().value();
    if (job.result) {
      EXPECT_EQ(job.result->state.examples, 2 * kRows);
      EXPECT_TRUE(seed % 4 != 1 || job.result->manifest.Rows() <= 45);
    }
  }
}

// With one server, since a worker that dies may have pushed to some of several and not to others.
TEST_F(SimClusterTest, OneAsyncWorkerAppliesEachPushOnceHoweverOftenItIsSent) {
  const std::string expected = DigestAlone(options_);
  uint64_t lost = 0;
  for (uint64_t call = 10; call < 30; ++call) {
    SimWorld world(call, {.loss = 0.2, .duplication = 0.5});
    SimJob job(world, options_, 1, 1, INT64_MAX);
    job.StartAll();
    world.AtCall(call, [&] {
      job[cluster::TaskName()].Kill();
      job.Start(cluster::TaskName());
    });
    ASSERT_TRUE(world.Run(kLongestJob));
    EXPECT_EQ(SavedDigest(world), expected) << "killed at call " << call;
    lost += world.counts().lost;
  }
  EXPECT_GT(lost, 20);
}

TEST_F(SimClusterTest, AsyncWorkersGoOnWhileOneIsAwayUpToTheStalenessBound) {
  options_.checkpoint_every.reset();
  options_.steps.batch = 8;
  const auto calls_while_away = [&](uint64_t staleness) {
    SimWorld world(0, {});
    SimJob job(world, options_, 2, 1, staleness);
    job.StartAll();
    uint64_t calls = 0;
    world.AtCall(25, [&] {
      job[{cluster::Role::kWorker, 1}].Kill();
      world.At(1, [&] {
        calls = world.counts().calls - 25;
        job.Start({cluster::Role::kWorker, 1});
      });
    });
    EXPECT_TRUE(world.Run(kLongestJob));
    EXPECT_EQ(job.result.value().state.examples, 2 * kRows);
    EXPECT_EQ(job.result->tasks[0].examples, kRows) << "the other worker had to go back";
    return calls;
  };
  EXPECT_LE(calls_while_away(2), 5);
  EXPECT_GE(calls_while_away(INT64_MAX), 20);
}

TEST_F(SimClusterTest, TasksStartInAnyOrderAndOneWithOtherOptionsIsRefused) {
  SimWorld world(0, {});
  SimJob job(world, options_, 2, 2);
  job.Start({cluster::Role::kWorker, 0});
  world.At(20, [&] { job.Start({cluster::Role::kServer, 1}); });
  world.At(70, [&] { job.Start({cluster::Role::kServer, 0}); });
  world.At(80, [&] { job.Start({cluster::Role::kWorker, 1}, {{"--dim", "3"}}); });
  world.At(90, [&] {
    EXPECT_EQ((job[{cluster::Role::kWorker, 1}].exit()),
              "worker 1 was refused: its --dim is 3, and the job's is 2");
    job.Start({cluster::Role::kWorker, 1});
  });
  ASSERT_TRUE(world.Run(kLongestJob));
  EXPECT_EQ(SavedDigest(world), DigestAlone(options_));
}

TEST_F(SimClusterTest, AJobThatIsSuspendedAsAWholeGoesOn) {
  SimWorld world(0, {});
  SimJob job(world, options_, 2, 2);
  job.StartAll();
  world.AtCall(60, [&] {
    for (const cluster::TaskName task : job.tasks) job[task].FreezeFor(1000 + task.index);
  });
  ASSERT_TRUE(world.Run(kLongestJob));
  ASSERT_GT(world.now(), 1000);
  EXPECT_EQ(SavedDigest(world), DigestAlone(options_));
}

TEST_F(SimClusterTest, GarbledRequestsGetErrorsAndTheJobGoesOn) {
  SimWorld world(0, {.slowness = 0.5});
  SimJob job(world, options_, 2, 1);
  job.StartAll();
  int errors = 0;
  world.Start("client", [&](SimProcess& client) {
    Random random = TestRandom(2);
    for (int i = 0; i < 300; ++i) {
      Writer noise;
      for (uint64_t n = random.Below(12); n > 0; --n) noise.Put(random.Next() >> random.Below(64));
      const Message request =
          i % 10 == 0 ? noise.Finish()
                      : cluster::MakeRequest(static_cast<cluster::Op>(i % 5), noise.Finish());
      std::optional<cluster::CallResult> result;
      client.Await(
          [&] {
            client.Call("server 0", request, 10,
                        [&](cluster::CallResult r) { result = std::move(r); });
          },
          [&] { return result.has_value(); });
      errors +=
          result->reply && Reader(*result->reply).Get<cluster::Status>() > cluster::Status::kPending
              ? 1
              : 0;
    }
  });
  ASSERT_TRUE(world.Run(kLongestJob));
  EXPECT_GT(errors, 20);
  EXPECT_EQ(SavedDigest(world), DigestAlone(options_));
}

}  // namespace
}  // namespace rowmill
