// Finding this process's place in a job, and taking it.

#include "base/os/machine.h"
#include "base/os/process.h"
#include "bindings.h"
#include "cluster/job_host.h"
#include "cluster/membership/address_book.h"
#include "cluster/membership/coordinator_client.h"
#include "cluster/membership/discovery.h"
#include "cluster/rpc/grpc_transport.h"
#include "cluster/task_process.h"
#include "connection.h"

namespace rowmill::python {
namespace {

using Host = ProcessOwned<cluster::JobHost>;

std::optional<cluster::Placement> DiscoverPlace(std::vector<std::string> ps_hosts,
                                                std::vector<std::string> worker_hosts,
                                                std::string job_name,
                                                std::optional<int64_t> task_index) {
  cluster::ClusterOptions options{.ps_hosts = std::move(ps_hosts),
                                  .worker_hosts = std::move(worker_hosts),
                                  .job_name = std::move(job_name),
                                  .task_index = task_index};
  Validate(options.List(true));
  return cluster::Discover(options, ProcessVariable);
}

void BindPlacement(nb::module_& module) {
  nb::class_<cluster::Placement>(module, "Placement")
      .def_prop_ro(
          "is_worker",
          [](const cluster::Placement& p) { return p.name.role == cluster::Role::kWorker; })
      .def_prop_ro("index", [](const cluster::Placement& p) { return p.name.index; })
      .def_prop_ro("addresses",
                   [](const cluster::Placement& p) {
                     std::vector<std::string> texts;
                     for (const net::Address& address : p.server_addresses)
                       texts.push_back(address.ToString());
                     return texts;
                   })
      .def_ro("workers", &cluster::Placement::workers)
      .def_ro("servers", &cluster::Placement::servers)
      .def_ro("tag", &cluster::Placement::tag)
      .def_ro("spans_hosts", &cluster::Placement::spans_hosts)
      .def_ro("is_spare", &cluster::Placement::is_spare);
  module.def("discover", DiscoverPlace, "ps_hosts"_a, "worker_hosts"_a, "job_name"_a,
             "task_index"_a.none());
  module.def("address_to_listen_on", [](const std::string& listed, double seconds) {
    const net::Address address = net::Address::Parse(listed, "the server's address");
    return Interruptibly([&] { return net::AddressToListenOn(address, seconds).ToString(); });
  });
  module.def("own_network_address", net::OwnNetworkAddress);

  nb::class_<cluster::AddressBook>(module, "AddressBook")
      .def("__init__",
           [](cluster::AddressBook* self, const std::vector<std::string>& addresses) {
             cluster::Placement placement{.servers = static_cast<uint32_t>(addresses.size())};
             for (const std::string& text : addresses)
               placement.server_addresses.push_back(net::Address::Parse(text, "servers"));
             new (self) cluster::AddressBook(placement, "");
           })
      .def("__init__",
           [](cluster::AddressBook* self, uint32_t servers, const std::string& folder,
              const std::string& tag) {
             new (self) cluster::AddressBook({.servers = servers, .tag = tag}, folder);
           })
      .def("announce", &cluster::AddressBook::Announce);

  nb::class_<cluster::GrpcOptions>(module, "Key")
      .def_static("find",
                  [](const std::string& file, const std::string& folder, bool insecure) {
                    return cluster::GrpcOptions{
                        cluster::FindKey({.key_file = file, .insecure = insecure}, folder)};
                  })
      .def_static("of_secret", [](const std::string& secret) {
        return cluster::GrpcOptions{cluster::JobKey(secret, "the job's key")};
      });
}

void Connect(Connection* self, const cluster::GrpcOptions& key, cluster::AddressBook& book,
             uint32_t servers, uint32_t rank, uint32_t workers, double timeout, bool in_step) {
  if (servers == 0 || servers > table::kBuckets || workers > cluster::kMaxWorkers) {
    throw InputError("the job has {} workers and {} servers, but needs 1 to {} and 1 to {}",
                     workers, servers, cluster::kMaxWorkers, table::kBuckets);
  }
  const cluster::TaskConfig config{
      .name = {cluster::Role::kWorker, rank},
      .workers = workers,
      .servers = servers,
      .staleness = in_step ? std::nullopt : std::optional<uint64_t>(INT64_MAX),
      .timeouts = {timeout},
      .address_of = [&book](uint32_t server) { return book.Find(server); },
      .addresses_are_fixed = book.is_fixed()};
  new (self) Connection(std::make_unique<Link>(key, config));
}

// Returns the message with which worker 0 left the job.
std::string AwaitEnd(const Host& host, double seconds) {
  const cluster::Outcome outcome = host->AwaitEnd(seconds, &CheckSignals);
  if (outcome.kind > cluster::Outcome::kDone) throw cluster::JobFailed(outcome);
  return outcome.message;
}

}  // namespace

void BindJobs(nb::module_& module) {
  BindPlacement(module);
  nb::class_<Connection>(module, "Connection")
      .def("__init__", Connect, "key"_a, "book"_a, "servers"_a, "rank"_a, "workers"_a, "timeout"_a,
           "in_step"_a, nb::keep_alive<1, 3>())
      .def(
          "join",
          [](Connection& c, const std::string& job, double seconds) {
            c->client.Join(job, seconds);
          },
          WithoutGil())
      .def(
          "meet", [](Connection& c, const std::string& mine) { return c->client.AllGather(mine); },
          WithoutGil())
      .def(
          "mark_away", [](Connection& c) { c->client.MarkAway(); }, WithoutGil())
      .def(
          "leave",
          [](Connection& c, bool failed, const std::string& message) {
            c->client.Leave(
                {failed ? cluster::Outcome::kFailed : cluster::Outcome::kDone, message});
          },
          WithoutGil())
      .def_prop_ro("tables", [](Connection& c) -> store::TableStore& { return c->client.tables(); })
      .def_prop_ro("bytes_sent", [](Connection& c) { return c->client.stats().bytes_sent.load(); })
      .def_prop_ro("bytes_received",
                   [](Connection& c) { return c->client.stats().bytes_received.load(); });

  nb::class_<Host>(module, "Host")
      .def(
          "__init__",
          [](Host* self, const cluster::GrpcOptions& key, const std::string& listen, int threads) {
            new (self) Host(std::make_unique<cluster::JobHost>(cluster::MakeGrpcTransport(key),
                                                               listen, threads, ProcessMemory()));
          },
          "key"_a, "listen"_a, "threads"_a)
      .def_prop_ro("address", [](const Host& host) { return host->address(); })
      .def("await_end", AwaitEnd, WithoutGil());
  module.def("usable_cores", UsableCores);
}

}  // namespace rowmill::python
