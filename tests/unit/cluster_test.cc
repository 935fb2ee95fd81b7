#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>
#include <future>
#include <numeric>
#include <thread>

#include "base/log.h"
#include "base/os/process.h"
#include "cluster/membership/discovery.h"
#include "cluster/rpc/grpc_transport.h"
#include "cluster/rpc/protocol.h"
#include "cluster/tables/staleness_clock.h"
#include "support.h"

namespace rowmill {
namespace {

// Such as "worker 1 of 2+1 at a:1".
std::string Place(const Variables& variables, const cluster::ClusterOptions& options = {}) {
  const auto found = cluster::Discover(options, [&](const std::string& name) {
    return variables.contains(name) ? variables.at(name) : "";
  });
  if (!found || found->is_spare) return found ? "spare" : "alone";
  std::string text =
      fmt::format("{} of {}+{}", found->name.ToString(), found->workers, found->servers);
  for (const net::Address& address : found->server_addresses) text += " at " + address.ToString();
  return text + (found->spans_hosts ? " across hosts" : "");
}

TEST(DiscoveryTest, Flags) {
  cluster::ClusterOptions options{.ps_hosts = {"a:1", "[::1]:2"},
                                  .worker_hosts = {"b:1", "c:1", "d:1"},
                                  .job_name = "ps",
                                  .task_index = 1};
  EXPECT_EQ(Place({{"RANK", "0"}, {"WORLD_SIZE", "9"}}, options),
            "server 1 of 3+2 at a:1 at [::1]:2");
  options.task_index = 2;
  EXPECT_THAT([&] { Place({}, options); },
              ThrowsWith("this task is server 2, but the job has only 2"));
  options.ps_hosts = {"a"};
  EXPECT_THAT([&] { Place({}, options); }, ThrowsWith("--ps_hosts: 'a' is not HOST:PORT"));
  EXPECT_EQ(Place({}, {.workers = 2}), "alone");
}

TEST(DiscoveryTest, TfConfig) {
  const auto place = [](const std::string& task) {
    return Place(
        {{"TF_CONFIG",
          R"({"environment":"cloud","cluster":{"chief":["c:1"],"worker":["w:1","x:1"],"ps":["p:7"]},"task":)" +
              task + "}"}});
  };
  EXPECT_EQ(place(R"({"type":"chief","index":0})"), "worker 0 of 3+1 at p:7");
  EXPECT_EQ(place(R"({"type":"worker","index":1})"), "worker 2 of 3+1 at p:7");
  EXPECT_EQ(place(R"({"type":"ps","index":0})"), "server 0 of 3+1 at p:7");
  EXPECT_EQ(place(R"({"type":"evaluator","index":0})"), "spare");
  EXPECT_THAT([&] { place("7"); }, ThrowsWith("TF_CONFIG is not valid"));
  EXPECT_EQ(Place({{"TF_CONFIG", "{}"}}), "alone");
}

TEST(DiscoveryTest, PaddleFleet) {
  Variables variables = {{"PADDLE_PSERVERS_IP_PORT_LIST", "a:1,a:2"},
                         {"PADDLE_TRAINERS_NUM", "3"},
                         {"POD_IP", "a"},
                         {"PADDLE_PORT", "2"},
                         {"TRAINING_ROLE", "PSERVER"},
                         {"PADDLE_TRAINER_ID", "2"}};
  EXPECT_EQ(Place(variables), "server 1 of 3+2 at a:1 at a:2");
  variables["TRAINING_ROLE"] = "TRAINER";
  EXPECT_EQ(Place(variables), "worker 2 of 3+2 at a:1 at a:2");
}

TEST(DiscoveryTest, OpenPaiWithWorkersInSeveralRolesAndSqueezedNames) {
  EXPECT_EQ(Place({{"PAI_TASK_ROLE_LIST", "worker1,ps_server,worker2"},
                   {"PAI_TASK_ROLE_TASK_COUNT_worker1", "2"},
                   {"PAI_TASK_ROLE_TASK_COUNT_worker2", "1"},
                   {"PAI_TASK_ROLE_TASK_COUNT_ps_server", "1"},
                   {"PAI_HOST_IP_psserver_0", "h"},
                   {"PAI_PORT_LIST_psserver_0_http", "21040,33817"},
                   {"PAI_CURRENT_TASK_ROLE_NAME", "worker2"},
                   {"PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX", "0"}}),
            "worker 2 of 3+1 at h:21040");
  EXPECT_EQ(Place({{"PAI_TASK_ROLE_LIST", "main"}}), "alone");
}

TEST(DiscoveryTest, OpenPaiTasksOnOneHostCountUpTheirPortsForMetrics) {
  Variables variables = {{"PAI_TASK_ROLE_LIST", "ps,worker"}};
  variables["PAI_TASK_ROLE_TASK_COUNT_ps"] = "1";
  variables["PAI_TASK_ROLE_TASK_COUNT_worker"] = "3";
  variables["PAI_PORT_LIST_ps_0_http"] = "1";
  for (const char* task : {"ps_0", "worker_0", "worker_2"})
    variables[std::string("PAI_HOST_IP_") + task] = "a";
  variables["PAI_HOST_IP_worker_1"] = "b";
  cluster::ClusterOptions options;
  options.task.metrics = "9000";
  const auto local_rank = [&](const char* role, const char* index) {
    variables["PAI_CURRENT_TASK_ROLE_NAME"] = role;
    variables["PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX"] = index;
    const cluster::Environment environment = [&](const std::string& name) {
      return variables[name];
    };
    return cluster::Discover(options, environment).value().local_rank;
  };
  EXPECT_EQ(local_rank("worker", "0"), 0U);
  EXPECT_EQ(local_rank("worker", "1"), 0U);
  EXPECT_EQ(local_rank("worker", "2"), 1U);
  EXPECT_EQ(local_rank("ps", "0"), 2U);
}

TEST(DiscoveryTest, LaunchersThatGiveRanks) {
  const Variables slurm = {
      {"SLURM_PROCID", "7"}, {"SLURM_STEP_NUM_TASKS", "8"}, {"SLURM_STEP_NODELIST", "n[1-2]"}};
  EXPECT_EQ(Place(slurm), "server 1 of 6+2 across hosts");
  EXPECT_EQ(Place(slurm, {.workers = 3}), "server 4 of 3+5 across hosts");
  EXPECT_THAT([&] { Place(slurm, {.workers = 3, .servers = 3}); },
              ThrowsWith("the launcher started 8 tasks"));
  EXPECT_EQ(Place({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}), "alone")
      << "a batch script is not a step";
  EXPECT_EQ(Place({{"OMPI_COMM_WORLD_RANK", "2"},
                   {"OMPI_COMM_WORLD_SIZE", "3"},
                   {"OMPI_COMM_WORLD_LOCAL_SIZE", "3"}}),
            "server 0 of 2+1");
  EXPECT_EQ(Place({{"PMI_RANK", "0"}, {"PMI_SIZE", "2"}}), "worker 0 of 1+1");
  EXPECT_EQ(Place({{"PMI_RANK", "1"},
                   {"PMI_SIZE", "2"},
                   {"MPI_LOCALNRANKS", "2"},
                   {"SLURM_PROCID", "0"},
                   {"SLURM_STEP_NUM_TASKS", "1"}}),
            "server 0 of 1+1")
      << "MPICH starts one step task on each node";
  EXPECT_EQ(Place({{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "job-master-0"}}),
            "server 0 of 1+1 across hosts")
      << "as Kubeflow sets them";
  EXPECT_EQ(Place({{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "localhost"}}),
            "server 0 of 1+1");
  Variables nested = {{"RANK", "1"}, {"WORLD_SIZE", "4"}, {"LOCAL_WORLD_SIZE", "2"}};
  nested.insert(slurm.begin(), slurm.end());
  EXPECT_EQ(Place(nested), "worker 1 of 3+1 across hosts");
  EXPECT_EQ(Place({{"JOB_COMPLETION_INDEX", "2"}}, {.workers = 2, .servers = 1}),
            "server 0 of 2+1 across hosts");
  EXPECT_EQ(Place({{"JOB_COMPLETION_INDEX", "2"}}), "alone");
}

TEST(BucketsTest, EachKeyGoesToTheServerThatOwnsItsBucket) {
  for (const uint32_t servers : {1U, 3U, 7U, 1000U, table::kBuckets}) {
    for (table::Key key = 0; key < 20'000; ++key)
      ASSERT_TRUE(cluster::BucketsOf(cluster::ServerOf(key, servers), servers)
                      .contains(table::BucketOf(key)));
  }
}

TEST(JobKeyTest, IsMadeOnceAndForItsOwnerAlone) {
  const TempFolder folder;
  const std::string path = folder.path() + "/new/job.key";
  const cluster::JobKey key = cluster::JobKey::FromFileOrNew(path);
  EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms(0600));
  const std::string proof = key.Proof("client", 7);
  EXPECT_TRUE(
      cluster::JobKey::IsSameProof(proof, cluster::JobKey::FromFileOrNew(path).Proof("client", 7)));
  EXPECT_FALSE(cluster::JobKey::IsSameProof(proof, key.Proof("client", 8)));
  EXPECT_FALSE(cluster::JobKey::IsSameProof(proof, key.Proof("server", 7)));
  chmod(path.c_str(), 0644);
  EXPECT_THAT([&] { cluster::JobKey::FromFile(path); }, ThrowsWith("chmod 600"));
  EXPECT_THAT([] { cluster::JobKey("short", "ROWMILL_KEY"); }, ThrowsWith("at least 16"));
}

TEST(StalenessClockTest, ReleasesThoseWhomALookAtEveryWorkerWould) {
  constexpr uint32_t kWorkers = 7;
  cluster::StalenessClock clock(kWorkers, 5);
  std::vector<uint64_t> steps(kWorkers, 5);
  std::map<uint32_t, uint64_t> holds;
  Random random = TestRandom(1);
  int late_releases = 0;
  for (int round = 0; round < 3000; ++round) {
    const auto rank = static_cast<uint32_t>(random.Below(kWorkers));
    if (!holds.contains(rank)) clock.Reach(rank, ++steps[rank]);
    clock.Hold(rank, holds[rank] = steps[rank] - random.Below(3));
    if (round % 10 == 0) {
      clock.Unhold(rank);
      holds.erase(rank);
    }
    const uint64_t slowest = std::ranges::min(steps);
    ASSERT_EQ(clock.slowest(), slowest);
    while (const std::optional<uint32_t> due = clock.Release()) {
      ASSERT_LE(holds.at(*due), slowest);
      holds.erase(*due);
      late_releases += *due != rank ? 1 : 0;
    }
    for (const auto& [held, until] : holds) ASSERT_GT(until, slowest) << held;
  }
  EXPECT_GT(late_releases, 100);
}

// Real gRPC on loopback. The parameter is whether it uses TLS.
class GrpcTest : public testing::TestWithParam<bool> {
 protected:
  GrpcTest() { log::SetLevel(log::Level::kError); }

  static std::unique_ptr<cluster::Transport> MakeTransport(
      const char* secret = "the key of this job") {
    return cluster::MakeGrpcTransport(
        {secret == nullptr ? std::nullopt : std::optional(cluster::JobKey(secret, "")), GetParam(),
         100'000});
  }

  static cluster::CallResult CallOnce(cluster::Transport& transport, const std::string& address,
                                      const std::string& text, double timeout = 60) {
    std::optional<cluster::CallResult> result;
    transport.Await(
        [&] {
          transport.Call(address, Unflatten(text), timeout,
                         [&](cluster::CallResult r) { result = std::move(r); });
        },
        [&] { return result.has_value(); });
    return result.value();
  }
};

INSTANTIATE_TEST_SUITE_P(Transport, GrpcTest, testing::Bool(),
                         [](const auto& tls) { return tls.param ? "tls" : "plain"; });

TEST_P(GrpcTest, CarriesMessagesOfManyFramesForHoldersOfTheKeyOnly) {
  const auto server = MakeTransport();
  int served = 0;
  const std::string address = server->Listen(
      "127.0.0.1:0", [&](const Message& request, const cluster::Transport::Respond& respond) {
        ++served;
        if (Flatten(request) != "ignore this") respond(request);
      });
  server->Await([] {}, [] { return true; });

  const auto client = MakeTransport();
  Random random = TestRandom(1);
  for (const size_t size : {0, 1, 100'000, 1'234'567}) {
    std::string text(size, '\0');
    for (char& c : text) c = static_cast<char>(random.Next());
    const cluster::CallResult result = CallOnce(*client, address, text);
    ASSERT_TRUE(result.reply && Flatten(*result.reply) == text) << size << ": " << result.failure;
  }
  EXPECT_TRUE(CallOnce(*MakeTransport("the key of another job"), address, "hello").wrong_key);
  EXPECT_FALSE(CallOnce(*MakeTransport(nullptr), address, "hello").reply);
  server->Await([&] { EXPECT_EQ(served, 4); }, [] { return true; });
  EXPECT_EQ(CallOnce(*client, address, "ignore this", 0.05).failure, "deadline exceeded");

  server->Stop();
  EXPECT_FALSE(CallOnce(*client, address, "hello").reply);
  EXPECT_EQ(MakeTransport()->Listen(address, {}), address) << "the port is free at once";
}

TEST_P(GrpcTest, ServesMoreWorkersThanTheShellsLimitOnOpenFiles) {
  rlimit limit{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
  limit.rlim_cur = 32;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  const auto server = MakeTransport();
  const std::string address = server->Listen(
      "127.0.0.1:0",
      [](const Message& request, const cluster::Transport::Respond& respond) { respond(request); });
  server->RunNow([] {});
  std::vector<std::unique_ptr<cluster::Transport>> workers(limit.rlim_cur);
  for (std::unique_ptr<cluster::Transport>& worker : workers) {
    const cluster::CallResult result = CallOnce(*(worker = MakeTransport()), address, "hello", 20);
    ASSERT_TRUE(result.reply) << result.failure;
  }
}

TEST_P(GrpcTest, AnswersHeldCallsAfterLettingGoOfAnExpiredOne) {
  const auto server = MakeTransport();
  std::vector<cluster::Transport::Respond> held;
  const std::string address = server->Listen(
      "127.0.0.1:0", [&](const Message& request, const cluster::Transport::Respond& respond) {
        held.push_back(respond);
        if (Flatten(request) != "answer all") return;
        for (const cluster::Transport::Respond& each : std::exchange(held, {})) each(request);
      });
  server->RunNow([] {});
  const auto client = MakeTransport();
  auto patient = std::async([&] { return CallOnce(*client, address, "hold this"); });
  server->Await([] {}, [&] { return !held.empty(); });
  EXPECT_FALSE(CallOnce(*client, address, "hold this", 0.05).reply);
  EXPECT_TRUE(CallOnce(*client, address, "answer all").reply);
  EXPECT_TRUE(patient.get().reply);
  server->Stop();  // Its handler uses `held`, which goes first.
}

}  // namespace
}  // namespace rowmill
