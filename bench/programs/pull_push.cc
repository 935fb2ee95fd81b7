// rowmill's side of peers/server.py: a worker and a server process over loopback. Each step pulls
// 20,000 distinct rows of width 16 out of ten million, and pushes their gradients for Adagrad.
// Every pull sees the push before it.
//
// Usage: bench_pull_push plain|tls|bare
// `bare` is the limit: a TCP connection that moves a step's bytes, with no table at either end.

#include <fmt/format.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/os/descriptor.h"
#include "base/os/machine.h"
#include "base/random.h"
#include "cluster/roles.h"
#include "cluster/rpc/grpc_transport.h"
#include "kernels/isa.h"
#include "measure.h"
#include "processes.h"

namespace rowmill {
namespace {

constexpr size_t kRows = 10'000'000;
constexpr size_t kWidth = 16;
constexpr size_t kIds = 20'000;

std::vector<table::KeyList> RandomBatches() {
  std::vector<table::KeyList> batches(128);
  Random random(0, Purpose::kGenerate);
  for (table::KeyList& batch : batches) {
    std::set<table::Key> keys;
    while (keys.size() < kIds) keys.insert(random.Below(kRows));
    for (const table::Key key : keys) batch.keys.emplace_back() = key;
  }
  return batches;
}

double RowsPerSecond(store::Worker& worker) {
  worker.tables().Open({{.name = "bench", .width = kWidth, .optimizer = {.rate = 0.05}}},
                       std::nullopt, 1);
  std::vector<MatrixBuffer> weights;
  std::vector<MatrixBuffer> gradients(1);
  gradients[0].Resize(kIds, kWidth);
  Random random(1, Purpose::kGenerate);
  std::generate_n(gradients[0].view().data, kIds * kWidth,
                  [&] { return static_cast<float>(random.Normal()); });

  uint64_t steps = 0;
  // Of the keys of a push, only the names travel, and these have none.
  const table::KeyList* pulled = nullptr;
  const auto step = [&](const table::KeyList& next) {
    const store::Push push{.step = steps, .keys = {pulled, 1}, .gradients = gradients};
    const store::Pull pull{.keys = {&next, 1}, .weights = &weights};
    worker.tables().Exchange(steps++ == 0 ? nullptr : &push, &pull);
    pulled = &next;
    return kIds;
  };
  table::KeyList fresh;
  fresh.keys.resize(kIds);
  for (table::Key first = 0; first < kRows; first += kIds) {
    std::iota(fresh.keys.begin(), fresh.keys.end(), first);
    step(fresh);
  }
  const std::vector<table::KeyList> batches = RandomBatches();
  return BestRate([&] { return step(batches[steps % batches.size()]); });
}

void Run(bool tls) {
  const cluster::GrpcOptions options{cluster::JobKey(cluster::JobKey::NewSecret(), ""), tls};
  const SharedAddresses addresses(1);
  cluster::TaskConfig config{.address_of = addresses, .isa = CurrentIsa()};
  cluster::TaskStats stats;
  StartChild([&] {
    ThreadPool pool(UsableCores());  // As `rowmill train` gives a server.
    config.name.role = cluster::Role::kServer;
    cluster::RunServer(*cluster::MakeGrpcTransport(options), config, addresses.PlaceOf(0),
                       io::SystemFiles(), pool, stats);
  });
  cluster::RunWorker(*cluster::MakeGrpcTransport(options), config, stats,
                     [](store::Worker& worker) {
                       const double rate = RowsPerSecond(worker);
                       fmt::print("{{\"rows_per_s\": {:.0f}, \"server_peak_memory_bytes\": {}}}\n",
                                  rate, worker.Tasks({}).back().peak_memory);
                     });
  Reap(true);
}

std::pair<Descriptor, Descriptor> LoopbackConnection() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* name = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const Descriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  Descriptor near(socket(AF_INET, SOCK_STREAM, 0));
  ROWMILL_CHECK(bind(listener.get(), name, size) == 0 && listen(listener.get(), 1) == 0 &&
                getsockname(listener.get(), name, &size) == 0 &&
                connect(near.get(), name, size) == 0);
  Descriptor far(accept(listener.get(), nullptr, nullptr));
  const int yes = 1;
  for (const int end : {near.get(), far.get()})
    ROWMILL_CHECK(setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) == 0);
  return {std::move(near), std::move(far)};
}

void RunBare() {
  std::string request(kIds * (sizeof(table::Key) + kWidth * sizeof(float)), 'q');
  std::string reply(kIds * kWidth * sizeof(float), 'a');
  const auto receive = [](const Descriptor& from, std::string& bytes) {
    return recv(from.get(), bytes.data(), bytes.size(), MSG_WAITALL) == std::ssize(bytes);
  };
  const std::pair<Descriptor, Descriptor> ends = LoopbackConnection();
  const Descriptor& worker = ends.first;
  const Descriptor& server = ends.second;
  StartChild([&] {
    while (receive(server, request)) server.Write(reply, "the reply");
  });
  const double rate = BestRate([&] {
    worker.Write(request, "the request");
    ROWMILL_CHECK(receive(worker, reply));
    return kIds;
  });
  fmt::print("{{\"rows_per_s\": {:.0f}}}\n", rate);
  shutdown(worker.get(), SHUT_WR);
  Reap(true);
}

}  // namespace
}  // namespace rowmill

int main(int argc, char** argv) try {
  ROWMILL_CHECK(argc == 2);
  const std::string_view how = argv[1];
  how == "bare" ? rowmill::RunBare() : rowmill::Run(how == "tls");
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
