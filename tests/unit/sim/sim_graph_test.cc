// Training graph models on a simulated cluster that has graph servers.

#include <fmt/format.h>

#include "sim/sim_job.h"
#include "support.h"
#include "train/graph/graph_task.h"

namespace rowmill {
namespace {

// DeepWalk, which has tables alone, and GraphSAGE, which has layers and fetches features.
std::vector<train::GraphTrainOptions> GraphRuns(TempFolder& folder) {
  Random random = TestRandom(3);
  std::string edges = "source,target\n";
  std::string nodes = "id,label,x\n";
  for (int node = 0; node < 40; ++node) {
    edges += fmt::format("{0},{1}\n{0},{2}\n", node, (node + 2) % 40, random.Below(40));
    nodes += fmt::format("{},{},{}\n", node, node % 2 == 0 ? "even" : "odd", random.Normal());
  }
  train::GraphTrainOptions walks;
  walks.out = kSimModel;
  walks.input.edges = {folder.Write("edges.csv", edges)};
  walks.steps.batch = 8;
  walks.steps.epochs = "2";
  walks.checkpoint_every = 3;
  train::GraphTrainOptions sage = walks;
  walks.model = {.model = "deepwalk", .dim = 4, .walk_length = 4};
  sage.model = {.model = "graphsage", .dim = 4, .fanout = {2, 2}};
  sage.input.nodes = {folder.Write("nodes.csv", nodes)};
  return {walks, sage};
}

std::string GraphDigestAlone(const train::GraphTrainOptions& options) {
  SimDisk disk;
  SimFiles files(disk);
  ThreadPool pool(1);
  store::LocalWorker worker(files, pool);
  const auto graph = train::GraphLoading::ForTraining(options, files).Load();
  return train::TrainGraph(options, *graph, worker, files, pool).manifest.snapshot.Digest();
}

TEST(SimGraphTest, FaultsEndInTheSameModelOrAClearError) {
  LogOnlyWhenReplaying();
  TempFolder folder;
  const std::vector<train::GraphTrainOptions> runs = GraphRuns(folder);
  const std::array expected = {GraphDigestAlone(runs[0]), GraphDigestAlone(runs[1])};

  const uint64_t first = FromEnvironment("ROWMILL_FIRST_SCHEDULE", 0);
  const uint64_t count = FromEnvironment("ROWMILL_SCHEDULES", 150) / 2;
  uint64_t failed = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(fmt::format("schedule {}", seed));
    Random random = TestRandom(seed);
    const bool heal = random.Below(4) != 0;
    const uint32_t workers = 1 + random.Below(3);
    const uint32_t servers = 1 + random.Below(2);
    const uint32_t graph_servers = 1 + random.Below(3);
    SimWorld world(seed, {.loss = 0.02, .duplication = 0.05, .slowness = 0.03});
    SimJob job(world, runs[seed % 2], workers, servers, std::nullopt, graph_servers);
    const bool resizes = seed % 4 >= 2;
    resizes ? ScheduleComingAndGoing(world, job, random) : job.StartAll();
    bool struck_after_the_end = false;
    ScheduleFaults(world, job, random, heal, struck_after_the_end);
    ASSERT_TRUE(world.Run(kLongestJob)) << "a task hangs";

    if (const std::string digest = SavedDigest(world); heal || !digest.empty()) {
      ASSERT_EQ(digest, expected[seed % 2]) << world.On("server 0").exit().value_or("");
      continue;
    }
    ++failed;
    for (const cluster::TaskName task : job.tasks) {
      if (resizes && task.role == cluster::Role::kWorker) continue;
      EXPECT_THAT(
          job[task].exit().value_or("killed"),
          testing::ContainsRegex(
              "killed|(lost|reach) (worker|server|graph.server) "
              "[0-9]|[0-9] did not join|store does not answer|has had fewer|is saving into"));
    }
  }
  fmt::print("{} finished, {} ended in an error\n", count - failed, failed);
}

}  // namespace
}  // namespace rowmill
