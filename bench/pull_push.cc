// rowmill's side of peers/server.py: a worker and a server process over loopback. Each step pulls
// 20,000 distinct rows of width 16 out of ten million, and pushes their gradients for Adagrad.
// Every pull sees the push before it.
//
// Usage: bench_pull_push plain|tls

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/random.h"
#include "cluster/grpc_node.h"
#include "cluster/roles.h"
#include "kernels/isa.h"
#include "measure.h"

namespace rowmill {
namespace {

constexpr size_t kRows = 10'000'000;
constexpr size_t kWidth = 16;
constexpr size_t kIds = 20'000;

std::vector<KeyList> RandomBatches() {
  std::vector<KeyList> batches(128);
  Random random(0, Purpose::kGenerate);
  for (KeyList& batch : batches) {
    std::set<Key> keys;
    while (keys.size() < kIds) keys.insert(random.Below(kRows));
    for (const Key key : keys) batch.keys.emplace_back() = key;
  }
  return batches;
}

double RowsPerSecond(Team& team) {
  team.Open({{.name = "bench", .width = kWidth, .optimizer = {.rate = 0.05}}}, std::nullopt, 1);
  std::vector<MatrixBuffer> weights;
  std::vector<MatrixBuffer> gradients(1);
  gradients[0].Resize(kIds, kWidth);
  Random random(1, Purpose::kGenerate);
  std::generate_n(gradients[0].view().data, kIds * kWidth,
                  [&] { return static_cast<float>(random.Normal()); });

  uint64_t steps = 0;
  const auto step = [&](const KeyList& next) {
    const Push push{.step = steps, .gradients = gradients};
    const Pull pull{.keys = {&next, 1}, .weights = &weights};
    team.Exchange(steps++ == 0 ? nullptr : &push, &pull);
    return kIds;
  };
  KeyList fresh;
  fresh.keys.resize(kIds);
  for (Key first = 0; first < kRows; first += kIds) {
    std::iota(fresh.keys.begin(), fresh.keys.end(), first);
    step(fresh);
  }
  const std::vector<KeyList> batches = RandomBatches();
  return BestRate([&] { return step(batches[steps % batches.size()]); });
}

void Run(bool tls) {
  const GrpcOptions options{JobKey(JobKey::NewSecret(), ""), tls};
  std::array<int, 2> ends{};
  ROWMILL_CHECK(pipe(ends.data()) == 0);
  const pid_t server = fork();
  ROWMILL_CHECK(server >= 0);

  std::string address;
  const TaskConfig config{.name = {server == 0 ? Role::kServer : Role::kWorker, 0},
                          .address_of = [&](uint32_t /*server*/) { return address; },
                          .isa = CurrentIsa()};
  TaskStats stats;
  if (server == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    ThreadPool pool(1);
    const auto announce = [&](const std::string& bound) {
      Descriptor(ends[1]).Write(address = bound, "a pipe");
    };
    return RunServer(*MakeGrpcNode(options), config, {"127.0.0.1:0", announce}, LocalFileSystem(),
                     pool, stats);
  }
  close(ends[1]);
  address.resize(64);
  address.resize(
      static_cast<size_t>(std::max<ssize_t>(0, read(ends[0], address.data(), address.size()))));
  RunWorker(*MakeGrpcNode(options), config, stats, [](Team& team, uint64_t /*job*/) {
    fmt::print("{{\"rows_per_s\": {:.0f}}}\n", RowsPerSecond(team));
  });
  waitpid(server, nullptr, 0);
}

}  // namespace
}  // namespace rowmill

int main(int argc, char** argv) try {
  ROWMILL_CHECK(argc == 2);
  rowmill::Run(std::string_view(argv[1]) == "tls");
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
