// Clients and their servers, over a simulated network that loses, repeats and delays messages.

#include <numeric>

#include "base/log.h"
#include "cluster/client.h"
#include "cluster/tables/table_server.h"
#include "sim/sim_world.h"
#include "support.h"

namespace rowmill {
namespace {

constexpr size_t kKeys = 12;
constexpr uint32_t kServers = 2;
constexpr std::array<size_t, 3> kPushes = {6, 0, 3};  // By rank.

class SimClients {
 public:
  SimClients(uint64_t seed, bool in_step)
      : world(seed, {.loss = 0.05, .duplication = 0.1, .slowness = 0.02}) {
    log::SetLevel(log::Level::kError);
    for (uint32_t i = 0; i < kServers; ++i) world.Start(NameOf(i), Serve);
    for (uint32_t rank = 0; rank < kPushes.size(); ++rank) {
      world.Start(cluster::TaskName{cluster::Role::kWorker, rank}.ToString(),
                  [=, this](SimProcess& process) { Work(process, rank, in_step); });
    }
  }

  // What each worker read after each of its pushes, and then once all had finished.
  std::array<std::vector<float>, kPushes.size()> seen;
  uint64_t steps = 0;
  SimWorld world;

 private:
  static std::string NameOf(uint32_t server) {
    return cluster::TaskName{cluster::Role::kServer, server}.ToString();
  }

  static void Serve(SimProcess& process) {
    cluster::TaskStats stats;
    store::LocalTableStore tables(process.files());
    const cluster::TaskConfig config;
    cluster::TableServer server(process, config, {.clients = &tables}, stats);
    const cluster::StopGuard stop(process);
    std::optional<cluster::Outcome> ending;
    server.clients().on_job_end = [&](const cluster::Outcome& outcome) { ending = outcome; };
    process.Listen("", [&](Message request, const cluster::Transport::Respond& respond) {
      server.Handle(std::move(request), respond);
    });
    process.Await([&] { server.Start(); }, [&] { return ending.has_value(); });
    if (ending && ending->kind != cluster::Outcome::kDone) throw cluster::JobFailed(*ending);
  }

  void Work(SimProcess& process, uint32_t rank, bool in_step) {
    const cluster::TaskConfig config{
        .name = {cluster::Role::kWorker, rank},
        .workers = kPushes.size(),
        .servers = kServers,
        .staleness = in_step ? std::nullopt : std::optional<uint64_t>(INT64_MAX),
        .address_of = NameOf};
    cluster::Client client(process, config, [] {});
    store::TableStore& store = client.tables();
    client.Join("job", cluster::Timeouts().start());
    store.Open({"#0", 1}, rank == 0);

    table::KeyList list{Buffer<table::Key>(kKeys)};
    std::iota(list.keys.begin(), list.keys.end(), 0);
    const std::vector<float> gradients(kKeys, -1);
    const store::TableStore::Update update{
        "#0", table::Optimizer{kernels::Rule::kSgd, 1}, &list, {gradients.data(), kKeys, 1}};
    const auto look = [&] {
      std::vector<float> rows(kKeys);
      const store::TableStore::Fetch fetch{
          "#0", &list, table::Absent::kZero, {rows.data(), kKeys, 1}};
      store.Pull({&fetch, 1});
      seen[rank].push_back(std::reduce(rows.begin(), rows.end()) / kKeys);
    };
    for (size_t push = 0; push < kPushes[rank]; ++push) {
      store.Push({&update, 1});
      look();
    }
    client.AllGather("");
    look();
    steps = store.Describe("#0").step;
    client.Leave({cluster::Outcome::kDone});
  }
};

TEST(SimClientsTest, EveryPushIsAppliedOnceWhateverTheNetworkDoes) {
  SimWorld::Counts faults;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const bool in_step = seed % 2 == 0;
    SimClients job(seed, in_step);
    ASSERT_TRUE(job.world.Run(3600));
    for (const char* host : {"worker 0", "worker 1", "worker 2", "server 0", "server 1"})
      ASSERT_EQ(job.world.On(host).exit(), "") << host;
    for (const std::vector<float>& values : job.seen) EXPECT_EQ(values.back(), 9);
    EXPECT_EQ(job.steps, in_step ? 6 : 9);
    if (in_step) {
      EXPECT_THAT(job.seen[0], testing::ElementsAre(2, 4, 6, 7, 8, 9, 9));
    }
    faults.lost += job.world.counts().lost;
    faults.duplicated += job.world.counts().duplicated;
  }
  EXPECT_GT(std::min(faults.lost, faults.duplicated), 100);
}

TEST(SimClientsTest, NoOneWaitsForeverForATaskThatIsKilled) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    const std::string victim = seed % 2 == 0 ? "worker 2" : "server 1";
    SimClients job(seed, true);
    job.world.AtCall(14 + seed / 2, [&] { job.world.On(victim).Kill(); });
    job.world.Run(600);
    EXPECT_THAT(job.world.On("worker 0").exit(), testing::Optional(testing::HasSubstr(victim)));
  }
}

}  // namespace
}  // namespace rowmill
