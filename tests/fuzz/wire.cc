// What a holder of the job's key can send to a server. An input is a byte that chooses the kind of
// server, and then requests, each after its length in two bytes.

#include <deque>

#include "../unit/sim/sim_disk.h"
#include "cluster/client.h"
#include "cluster/graphs/graph_protocol.h"
#include "cluster/graphs/remote_graph.h"
#include "cluster/tables/remote_table_store.h"
#include "cluster/tables/table_server.h"
#include "graph/load/graph_input.h"
#include "graph/sample/global_sampler.h"
#include "kernels/isa.h"
#include "targets.h"

namespace rowmill::fuzz {
namespace {

enum Kind : uint8_t { kTables, kCoordinator, kClients, kGraphs, kKinds };

void Record(const Message& request, std::string& input) {
  const std::string bytes = Flatten(request);
  input += {static_cast<char>(bytes.size()), static_cast<char>(bytes.size() >> 8)};
  input += bytes;
}

// Time stands still, and a call goes straight to `handler`.
class StillTransport final : public cluster::Transport {
 public:
  double Now() const override { return 0; }
  void After(double /*seconds*/, Callback /*callback*/) override {}
  void Call(const std::string& /*address*/, Message request, double /*timeout*/,
            std::function<void(cluster::CallResult)> done) override {
    due_.emplace_back([=, this] { handler_(request, [=](Message reply) { done({reply}); }); });
  }
  void Offload(Callback work, Callback done) override {
    due_.push_back(std::move(work));
    due_.push_back(std::move(done));
  }
  std::string Listen(const std::string& address, Handler handler) override {
    handler_ = std::move(handler);
    return address;
  }
  void Await(FunctionRef<void()> start, FunctionRef<bool()> done) override {
    start();
    for (; !due_.empty(); due_.pop_front()) due_.front()();
    ROWMILL_CHECK(done());
  }
  void Stop() override {}

 private:
  Handler handler_;
  std::deque<Callback> due_;
};

const graph::Graph& SmallGraph() {
  static const std::unique_ptr<graph::Graph> graph = graph::LoadGraph(
      {.edges = {WriteOut({{"edges", "source,target,weight,type\n1,2,1,a\n2,3,0,b\n1,x,2,b\n"},
                           {"nodes", "id,label,size,tags\n1,p,0.5,a|b\n2,q,2,c\n"}})},
       .directed = true});
  return *graph;
}

struct Servers {
  explicit Servers(Kind chosen) : kind(chosen) {
    if (kind == kCoordinator) server.Coordinate(config);
  }
  ~Servers() { PinIsa(""); }

  void Handle(Message request, const cluster::Transport::Respond& respond) {
    constexpr size_t kOpAt = 4 + 1 + 4 * 8 + 4;  // After the version, the Op and the ticket.
    if (kind == kGraphs) return respond(cluster::graph_wire::Answer(SmallGraph(), Reader(request)));
    // That request names files to read, which must not be this machine's.
    const std::string bytes = Flatten(request);
    if (bytes.size() <= kOpAt ||
        static_cast<cluster::CallOp>(bytes[kOpAt]) != cluster::CallOp::kGraphs)
      server.Handle(std::move(request), respond);
  }

  Kind kind;
  SimDisk disk;
  SimFiles files{disk};
  ThreadPool pool{1};
  StillTransport transport;
  cluster::TaskConfig config{.name = {cluster::Role::kServer, 0},
                             .address_of = [](uint32_t) { return "here"; },
                             .isa = CurrentIsa()};
  cluster::TaskStats stats;
  store::LocalTableStore model{files, pool};
  store::LocalTableStore named{files};
  cluster::TableServer server{transport, config, {.training = &model, .clients = &named}, stats};
};

const std::vector<table::TableSpec>& Specs() {
  static const std::vector<table::TableSpec> specs = {
      {"ids", 3, 0, {1, 0.5F, 2}, {.rate = 0.1}, {kernels::RowType::kBf16, 2, {.max_rows = 9}}},
      {"layer", 2, 2, {}, {.rule = kernels::Rule::kAdam, .rate = 0.1}}};
  return specs;
}

table::KeyList SomeKeys() {
  table::KeyList list{.names = {"a", "", "c"}, .counts = {1, 2, 3}};
  for (const table::Key key : {5, 9, 12}) list.keys.push_back(key);
  return list;
}

// Runs `talk` against fresh servers, and returns the input that repeats it.
std::string Conversation(Kind kind, void (*talk)(Servers&)) {
  Servers servers(kind);
  std::string input(1, static_cast<char>(kind));
  servers.transport.Listen("here",
                           [&](const Message& request, const cluster::Transport::Respond& respond) {
                             Record(request, input);
                             servers.Handle(request, respond);
                           });
  talk(servers);
  return input;
}

Reader Ask(Servers& servers, const Message& request) {
  Message reply;
  const auto keep = [&](const cluster::CallResult& result) { reply = result.reply.value(); };
  servers.transport.RunNow([&] { servers.transport.Call("here", request, 1, keep); });
  return Reader(reply);
}

void Train(Servers& servers, std::optional<uint64_t> staleness) {
  cluster::Ticket ticket{.session = 1, .server_incarnation = 1};
  if (servers.kind == kCoordinator) {
    for (const cluster::Role role : {cluster::Role::kServer, cluster::Role::kWorker}) {
      const cluster::Heartbeat heartbeat{.name = {role, 0},
                                         .workers = 1,
                                         .incarnation = 1,
                                         .count = 1,
                                         .config_fingerprint = {{"a", "b"}},
                                         .isa = CurrentIsa(),
                                         .wants_session = true,
                                         .version_seen = UINT64_MAX};
      Ask(servers, cluster::MakeRequest(cluster::Op::kHeartbeat, ToMessage(heartbeat)));
    }
    ticket.session = servers.server.coordinator()->session();
    ticket.epoch = servers.server.coordinator()->EpochOf(0);
  }
  const auto call = [&](cluster::CallOp op, const std::vector<Message>& bodies,
                        size_t /*reply_bytes*/) {
    ++ticket.sequence;
    Message request = cluster::MakeRequest(cluster::Op::kCall, ToMessage(ticket));
    request.Append(Writer().Put(op).Finish());
    request.Append(bodies[0]);
    Reader reply = Ask(servers, request);
    cluster::CheckReply(reply, "the server");
    return std::vector{reply};
  };
  call(cluster::CallOp::kJoin,
       {ToMessage(cluster::JoinRequest{.timeout = 1, .staleness = staleness})}, 0);
  cluster::RemoteTableStore store(1, call);
  store::LocalWorker alone(servers.files, servers.pool);
  store::ModelTables tables(alone, store);
  tables.Open(Specs(), std::nullopt, 1);
  const table::KeyList keys = SomeKeys();
  std::vector<MatrixBuffer> weights;
  const store::Pull pull{.keys = {&keys, 1}, .weights = &weights};
  for (uint64_t step = 0; step < 3; ++step) {
    const store::Push push{
        step, {&keys, 1}, weights, {.stats = {.examples = 1}, .flags = {.more = true}}};
    tables.Exchange(step == 0 ? nullptr : &push, &pull);
  }
  tables.Prefetch({&keys, 1});
  tables.Evict({.max_rows = 1});
  const checkpoint::Snapshot saved =
      tables.Save({}, 2, {.folder = "/model", .tracks_changes = true}, 1);
  tables.AwaitSave();
  tables.Open(Specs(), {{"/model", Specs(), saved}}, 1);
  call(cluster::CallOp::kReport, {{}}, 0);
  call(cluster::CallOp::kGather, {ToMessage(cluster::GatherRequest{.part = "x"})}, 0);
}

void UseTables(Servers& servers) {
  cluster::TaskConfig config = servers.config;
  config.name = {cluster::Role::kWorker, 0};
  cluster::Client client(servers.transport, config, [] {});
  client.Join("job", 1);
  store::TableStore& store = client.tables();
  const table::TableSpec& spec = Specs()[0];
  const table::KeyList keys = SomeKeys();
  MatrixBuffer rows;
  rows.Resize(keys.keys.size(), spec.width);
  store.Open(spec, true);
  store.Pull(std::vector<store::TableStore::Fetch>{
      {spec.name, &keys, table::Absent::kInitial, rows.view()}});
  store.Push(
      std::vector<store::TableStore::Update>{{spec.name, spec.optimizer, &keys, rows.view()}});
  store.Write(spec.name, {spec.initializer, spec.optimizer, 3, &keys, rows.view()});
  store.Read(spec.name, true);
  const std::vector<store::TableStore::Naming> names = {{spec.name, spec.name}};
  store.Load(names, {{"saved", {spec}, {3, store.Save(names, {"saved"}, 1)}}, {3}});
  store.Drop(spec.name);
  client.AllGather("here");
  client.Leave({cluster::Outcome::kDone});
}

void Sample(Servers& servers) {
  const cluster::RemoteGraph graph(1, [&](const std::vector<Message>& requests) {
    return std::vector{Ask(servers, requests[0])};
  });
  const Buffer<table::Key> nodes = graph::GlobalSampler(graph, {}).Nodes(0, 3);
  graph::Neighbours found;
  for (const auto choice :
       {graph::NeighbourQuery::kHeaviest, graph::NeighbourQuery::kWithoutReplacement})
    graph.FindNeighbours({choice, 2, graph::Direction::kBoth, true, {1}}, nodes, nodes, found);
  graph::NodeData data;
  graph.LookUp({.types = true,
                .names = true,
                .labels = true,
                .degrees = true,
                .times = true,
                .direction = graph::Direction::kIn,
                .features = {0, 1}},
               nodes, data);
  graph::EdgeData edges;
  graph.FindEdges({},
                  graph::GlobalSampler(graph, {graph::Population::kEdgeWeights})
                      .Sample(2, Random(1, Purpose::kGenerate)),
                  edges);
}

std::vector<std::string> Seeds() {
  return {Conversation(kTables, [](Servers& servers) { Train(servers, 1); }),
          Conversation(kCoordinator, [](Servers& servers) { Train(servers, std::nullopt); }),
          Conversation(kClients, UseTables), Conversation(kGraphs, Sample)};
}

void Serve(std::string_view input) {
  if (input.empty()) return;
  Servers servers(static_cast<Kind>(static_cast<uint8_t>(input[0]) % kKinds));
  for (input.remove_prefix(1); input.size() >= 2;) {
    const size_t size = static_cast<uint8_t>(input[0]) | static_cast<uint8_t>(input[1]) << 8;
    const std::string request(input.substr(2, size));
    input.remove_prefix(2 + request.size());
    servers.transport.RunNow([&] { servers.Handle(Unflatten(request), [](const Message&) {}); });
  }
}

}  // namespace

const Target kWire{"wire", Seeds, Serve};

}  // namespace rowmill::fuzz
