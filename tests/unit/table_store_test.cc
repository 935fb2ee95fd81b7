// The contract of TableStore. Each test runs on tables in this process, on servers over gRPC, and
// on servers in a simulated network that loses, repeats and delays messages.

#include "store/table_store.h"

#include <future>
#include <map>
#include <numeric>
#include <thread>

#include "base/log.h"
#include "cluster/roles.h"
#include "cluster/rpc/grpc_transport.h"
#include "kernels/isa.h"
#include "sim/sim_world.h"
#include "support.h"

namespace rowmill {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;

using Contract = FunctionRef<void(store::TableStore& store, io::FileSystem& files)>;
constexpr uint32_t kStoreServers = 3;

void OnLocalStore(Contract contract) {
  store::LocalTableStore store(io::SystemFiles());
  contract(store, io::SystemFiles());
}

void OnLocalStoreWithThreads(Contract contract) {
  ThreadPool pool(3);
  store::LocalTableStore store(io::SystemFiles(), pool);
  contract(store, io::SystemFiles());
}

void ServeOneJob(cluster::Transport& transport, cluster::TaskConfig config, uint32_t index,
                 const cluster::ServerPlace& place, io::FileSystem& files) {
  config.name = {cluster::Role::kServer, index};
  ThreadPool pool(1);
  cluster::TaskStats stats;
  cluster::RunServer(transport, config, place, files, pool, stats);
}

void WorkOneJob(cluster::Transport& transport, const cluster::TaskConfig& config,
                io::FileSystem& files, Contract contract) {
  cluster::TaskStats stats;
  cluster::RunWorker(transport, config, stats,
                     [&](cluster::ClusterWorker& worker) { contract(worker.store(), files); });
}

void OverGrpc(Contract contract) {
  std::array<std::promise<std::string>, kStoreServers> announced;
  std::vector<std::shared_future<std::string>> addresses(kStoreServers);
  std::ranges::transform(announced, addresses.begin(),
                         [](auto& each) { return each.get_future(); });
  const cluster::TaskConfig config{
      .servers = kStoreServers,
      .address_of = [&](uint32_t server) { return addresses[server].get(); },
      .isa = CurrentIsa()};
  std::array<std::jthread, kStoreServers> servers;
  for (uint32_t i = 0; i < kStoreServers; ++i) {
    servers[i] = std::jthread([&, i] {
      const auto announce = [&](const std::string& address) { announced[i].set_value(address); };
      EXPECT_NO_THROW(ServeOneJob(*cluster::MakeGrpcTransport({}), config, i,
                                  {"127.0.0.1:0", announce}, io::SystemFiles()));
    });
  }
  WorkOneJob(*cluster::MakeGrpcTransport({}), config, io::SystemFiles(), contract);
}

void InTheSimulator(Contract contract) {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    SimWorld world(seed, {.loss = 0.05, .duplication = 0.2, .slowness = 0.05});
    const auto host = [](uint32_t i) {
      return cluster::TaskName{cluster::Role::kServer, i}.ToString();
    };
    const cluster::TaskConfig config{
        .servers = kStoreServers, .address_of = host, .isa = CurrentIsa()};
    for (uint32_t i = 0; i < kStoreServers; ++i) {
      world.Start(host(i), [&, i](SimProcess& process) {
        ServeOneJob(process, config, i, {"", [](const std::string&) {}}, process.files());
      });
    }
    const SimProcess& worker = world.Start("worker", [&](SimProcess& process) {
      WorkOneJob(process, config, process.files(), contract);
    });
    ASSERT_TRUE(world.Run(3600));
    ASSERT_EQ(worker.exit(), "") << "seed " << seed;
  }
}

struct StoreUnderTest {
  const char* name;
  void (*run)(Contract);
};

class TableStoreTest : public testing::TestWithParam<StoreUnderTest> {
 protected:
  TableStoreTest() { log::SetLevel(log::Level::kError); }

  static constexpr table::Optimizer kPlainSgd{.rule = kernels::Rule::kSgd, .rate = 1};
  static constexpr table::Optimizer kMomentum{.rule = kernels::Rule::kMomentum, .rate = 1};

  static table::KeyList KeysFrom(table::Key first, size_t count) {
    table::KeyList list{.keys = Buffer<table::Key>(count)};
    std::iota(list.keys.begin(), list.keys.end(), first);
    return list;
  }

  // For tables of width 1.
  static std::vector<float> RowsOf(store::TableStore& store, const std::string& table,
                                   const table::KeyList& list,
                                   table::Absent absent = table::Absent::kZero) {
    std::vector<float> rows(list.keys.size());
    const store::TableStore::Fetch fetch{table, &list, absent, {rows.data(), rows.size(), 1}};
    store.Pull({&fetch, 1});
    return rows;
  }

  static void Descend(store::TableStore& store, const std::string& table,
                      const table::KeyList& list, float by) {
    const std::vector<float> gradients(list.keys.size(), by);
    const store::TableStore::Update update{
        .table = table, .list = &list, .gradients = {gradients.data(), gradients.size(), 1}};
    store.Push({&update, 1});
  }

  TempFolder folder_;
};

INSTANTIATE_TEST_SUITE_P(Every, TableStoreTest,
                         testing::Values(StoreUnderTest{"Local", OnLocalStore},
                                         StoreUnderTest{"Threads", OnLocalStoreWithThreads},
                                         StoreUnderTest{"Grpc", OverGrpc},
                                         StoreUnderTest{"Sim", InTheSimulator}),
                         [](const auto& place) { return place.param.name; });

TEST_P(TableStoreTest, APullChangesNothingAndAPushStartsFromTheSeededRow) {
  GetParam().run([](store::TableStore& store, io::FileSystem&) {
    store.Open({.name = "t", .width = 1, .initializer = {7, 1, 1}, .optimizer = kPlainSgd}, true);
    const table::KeyList keys = KeysFrom(0, 5000);  // Enough for threads to share the table.
    std::vector<float> expected = RowsOf(store, "t", keys, table::Absent::kInitial);
    EXPECT_NE(expected[0], expected[1]);
    EXPECT_THAT(RowsOf(store, "t", keys), Each(0));
    EXPECT_EQ(store.Describe("t").rows, 0);

    Descend(store, "t", keys, 0.5);
    for (float& weight : expected) weight -= 0.5F;
    EXPECT_EQ(RowsOf(store, "t", keys), expected);
    EXPECT_EQ(store.Describe("t").rows, 5000);
    EXPECT_EQ(store.Describe("t").step, 1);
  });
}

TEST_P(TableStoreTest, AnExchangePushesToItsLastPullAndThenSeesThatPush) {
  GetParam().run([](store::TableStore& store, io::FileSystem&) {
    store.Reset({{.name = "ids", .width = 1, .optimizer = kPlainSgd}}, std::nullopt);
    const std::string table = store::NameOfTableAt(0);
    table::KeyList first = KeysFrom(1, 3);
    first.names = {"a", "b", "c"};
    const table::KeyList second = KeysFrom(2, 3);
    std::vector<float> rows(3);
    const std::vector<float> gradients = {-1, -2, -3};
    store::PullRecord record;
    store::TableStore::Fetch fetch{.table = table, .list = &first, .out = {rows.data(), 3, 1}};
    store.Exchange(nullptr, {&fetch, 1}, &record);
    RowsOf(store, table, KeysFrom(50, 9));  // A pull that is not recorded leaves the record valid.

    fetch.list = &second;
    const store::TableStore::Update update{
        .table = table, .list = &first, .gradients = {gradients.data(), 3, 1}};
    const store::TableStore::Step step{
        .updates = {&update, 1},
        .number = 1,
        .report = {.stats = {.examples = 9}, .flags = {.checkpoint = true}}};
    const store::TableStore::Reply reply = store.Exchange(&step, {&fetch, 1}, &record);
    EXPECT_THAT(rows, ElementsAre(2, 3, 0));
    EXPECT_EQ(reply.report.stats.examples, 9);
    EXPECT_TRUE(reply.report.flags.checkpoint && !reply.report.flags.stop);
    EXPECT_EQ(reply.status.rows, 3);

    const store::TableStore::Contents contents = store.Read(table, false);
    std::map<std::string_view, float> by_name;
    for (size_t i = 0; i < contents.ids.size(); ++i)
      by_name[contents.ids[i].name] = contents.weights.view()[i][0];
    EXPECT_EQ(by_name, (std::map<std::string_view, float>{{"a", 1}, {"b", 2}, {"c", 3}}));
  });
}

TEST_P(TableStoreTest, ADenseTableStepsWholeWithoutKeysAndSurvivesASave) {
  GetParam().run([&](store::TableStore& store, io::FileSystem& files) {
    constexpr size_t kLayerRows = 40;
    const std::vector<table::TableSpec> specs = {
        {.name = "layer", .width = 1, .dense_rows = kLayerRows, .optimizer = kMomentum}};
    const std::string table = store::NameOfTableAt(0);
    std::vector<float> gradients(kLayerRows);
    std::iota(gradients.begin(), gradients.end(), 1);
    // Takes a step, after which each weight should be `factor` times its gradient.
    const auto expect_after_step = [&](uint64_t number, float factor) {
      std::vector<float> weights(kLayerRows);
      const store::TableStore::Fetch fetch{.table = table, .out = {weights.data(), kLayerRows, 1}};
      const store::TableStore::Update update{.table = table,
                                             .gradients = {gradients.data(), kLayerRows, 1}};
      const store::TableStore::Step step{.updates = {&update, 1}, .number = number};
      store.Exchange(&step, {&fetch, 1}, nullptr);
      for (size_t i = 0; i < kLayerRows; ++i) EXPECT_FLOAT_EQ(weights[i], factor * gradients[i]);
    };
    store.Reset(specs, std::nullopt);
    expect_after_step(1, -1);

    files.MakeFolders(folder_.path());
    const store::TableStore::Naming naming{.table = table, .saved_as = "layer"};
    const checkpoint::Snapshot saved = checkpoint::Snapshot().FollowedBy(
        1, store.Save({&naming, 1}, {.folder = folder_.path()}, 1));
    expect_after_step(2, -2.9F);
    store.Reset(specs, checkpoint::SavedTables{
                           .folder = folder_.path(), .specs = specs, .snapshot = saved});
    expect_after_step(2, -2.9F);
  });
}

TEST_P(TableStoreTest, APullOfADenseTableSeesWhatWasWrittenSinceTheLast) {
  GetParam().run([&](store::TableStore& store, io::FileSystem& /*files*/) {
    constexpr size_t kLayerRows = 40;
    const std::string table = store::NameOfTableAt(0);
    store.Reset({{.name = "layer", .width = 1, .dense_rows = kLayerRows, .optimizer = kPlainSgd}},
                std::nullopt);
    std::vector<float> weights(kLayerRows);
    const store::TableStore::Fetch fetch{.table = table, .out = {weights.data(), kLayerRows, 1}};
    store.Pull({&fetch, 1});

    const table::KeyList numbers = KeysFrom(0, kLayerRows);
    const std::vector<float> written(kLayerRows, 7);
    store.Write(table, {.list = &numbers, .weights = {written.data(), kLayerRows, 1}});
    store.Pull({&fetch, 1});
    EXPECT_EQ(weights, written);
  });
}

TEST_P(TableStoreTest, RewindingTakesSomeTablesBackAndLeavesTheOthers) {
  GetParam().run([&](store::TableStore& store, io::FileSystem& files) {
    const std::vector<table::TableSpec> specs = {{.name = "a", .width = 1, .optimizer = kPlainSgd},
                                                 {.name = "b", .width = 1, .optimizer = kPlainSgd}};
    const std::vector<store::TableStore::Naming> names = {{store::NameOfTableAt(0), "a"},
                                                          {store::NameOfTableAt(1), "b"}};
    store.Reset(specs, std::nullopt);
    for (const auto& name : names) Descend(store, name.table, KeysFrom(0, 2), 1);
    files.MakeFolders(folder_.path());
    const checkpoint::SavedTables saved{
        .folder = folder_.path(),
        .specs = specs,
        .snapshot = {.step = 1, .shards = store.Save(names, {.folder = folder_.path()}, 1)}};
    for (const auto& name : names) Descend(store, name.table, KeysFrom(1, 2), 1);

    store.Rewind({1}, saved);
    EXPECT_THAT(RowsOf(store, names[0].table, KeysFrom(0, 3)), ElementsAre(-1, -2, -1));
    EXPECT_THAT(RowsOf(store, names[1].table, KeysFrom(0, 3)), ElementsAre(-1, -1, 0));
    store.Rewind({0}, std::nullopt);
    EXPECT_EQ(store.Describe(names[0].table).rows, 0);
    EXPECT_EQ(store.Describe(names[0].table).step, 2);
  });
}

TEST_P(TableStoreTest, AWrongRequestIsRefusedAndChangesNothing) {
  GetParam().run([](store::TableStore& store, io::FileSystem&) {
    store.Open({.name = "t", .width = 1, .optimizer = kPlainSgd}, true);
    const table::KeyList keys = KeysFrom(0, 9);
    EXPECT_THAT([&] { Descend(store, "other", keys, 1); }, ThrowsWith("no table 'other'"));
    EXPECT_THAT([&] { Descend(store, "t", keys, NAN); }, ThrowsWith("not finite"));
    EXPECT_THROW(store.Open({.name = "t", .width = 2}, false), InputError);
    EXPECT_EQ(store.Describe("t").rows, 0);
    store.Drop("t");
    EXPECT_THROW(store.Describe("t"), InputError);
  });
}

TEST_P(TableStoreTest, ARowBudgetHoldsForAllServersTogetherAndKeepsTheNewest) {
  GetParam().run([](store::TableStore& store, io::FileSystem&) {
    const table::Storage storage{.eviction = {.max_rows = 100}};
    store.Open({.name = "#t", .width = 1, .optimizer = kPlainSgd, .storage = storage}, true);
    for (table::Key first = 0; first < 300; first += 20) {
      Descend(store, "#t", KeysFrom(first, 20), -1);
      EXPECT_LE(store.Describe("#t").rows, 100);
    }
    EXPECT_THAT(RowsOf(store, "#t", KeysFrom(0, 200)), Each(0));
    EXPECT_THAT(RowsOf(store, "#t", KeysFrom(220, 80)), Each(1));
  });
}

TEST_P(TableStoreTest, AWriteReplacesRowsAndMayDropTheOthers) {
  GetParam().run([](store::TableStore& store, io::FileSystem&) {
    store.Open({.name = "t", .width = 1, .optimizer = kPlainSgd}, true);
    const table::KeyList all = KeysFrom(0, 4);
    const table::KeyList some = KeysFrom(2, 2);
    Descend(store, "t", all, -1);
    const std::vector<float> weights = {5, 6};
    store.Write(
        "t",
        {.step = 7, .list = &some, .weights = {weights.data(), 2, 1}, .drops_other_rows = true});
    Descend(store, "t", all, -1);
    EXPECT_THAT(RowsOf(store, "t", all), ElementsAre(1, 1, 6, 7));
    EXPECT_EQ(store.Describe("t").step, 8);
  });
}

TEST_P(TableStoreTest, SavedTablesComeBackWithTheirOptimizerState) {
  GetParam().run([&](store::TableStore& store, io::FileSystem& files) {
    const table::KeyList keys = KeysFrom(0, 40);
    store.Open({.name = "t", .width = 1, .optimizer = kMomentum}, true);
    Descend(store, "t", keys, 1);
    const std::vector<store::TableStore::Naming> saving = {{.table = "t", .saved_as = "saved"}};
    store::SaveTables(store, saving, files, folder_.path(), "", false);
    const checkpoint::TableIndex index = checkpoint::ReadTableIndex(files, folder_.path()).value();

    // The second step of momentum 0.9 is 1.9 times the first.
    const std::vector<store::TableStore::Naming> loading = {{.table = "copy", .saved_as = "saved"}};
    store.Load(loading, index);
    Descend(store, "copy", keys, 1);
    EXPECT_THAT(RowsOf(store, "copy", keys), Each(FloatEq(-2.9F)));

    store.Reset(index.saved.specs, index.saved);
    Descend(store, store::NameOfTableAt(0), keys, 1);
    EXPECT_THAT(RowsOf(store, store::NameOfTableAt(0), keys), Each(FloatEq(-2.9F)));
    EXPECT_THROW(store.Describe("copy"), InputError);
  });
}

}  // namespace
}  // namespace rowmill
