// Finding this process's place in a job, and taking it.

#include "base/os/machine.h"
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

using Host = ProcessOwned<JobHost>;

std::optional<Placement> DiscoverPlace(std::vector<std::string> ps_hosts,
                                       std::vector<std::string> worker_hosts, std::string job_name,
                                       std::optional<int64_t> task_index) {
  ClusterOptions options{.ps_hosts = std::move(ps_hosts),
                         .worker_hosts = std::move(worker_hosts),
                         .job_name = std::move(job_name),
                         .task_index = task_index};
  Validate(options.List(true));
  return Discover(options, ProcessVariable);
}

void BindPlacement(nb::module_& module) {
  nb::class_<Placement>(module, "Placement")
      .def_prop_ro("is_worker", [](const Placement& p) { return p.name.role == Role::kWorker; })
      .def_prop_ro("index", [](const Placement& p) { return p.name.index; })
      .def_prop_ro("addresses",
                   [](const Placement& p) {
                     std::vector<std::string> texts;
                     for (const Address& address : p.server_addresses)
                       texts.push_back(address.ToString());
                     return texts;
                   })
      .def_ro("workers", &Placement::workers)
      .def_ro("servers", &Placement::servers)
      .def_ro("tag", &Placement::tag)
      .def_ro("spans_hosts", &Placement::spans_hosts)
      .def_ro("is_spare", &Placement::is_spare);
  module.def("discover", DiscoverPlace, "ps_hosts"_a, "worker_hosts"_a, "job_name"_a,
             "task_index"_a.none());
  module.def("own_network_address", OwnNetworkAddress);

  nb::class_<AddressBook>(module, "AddressBook")
      .def("__init__",
           [](AddressBook* self, const std::vector<std::string>& addresses) {
             Placement placement{.servers = static_cast<uint32_t>(addresses.size())};
             for (const std::string& text : addresses)
               placement.server_addresses.push_back(Address::Parse(text, "servers"));
             new (self) AddressBook(placement, "");
           })
      .def("__init__",
           [](AddressBook* self, uint32_t servers, const std::string& folder,
              const std::string& tag) {
             new (self) AddressBook({.servers = servers, .tag = tag}, folder);
           })
      .def("announce", &AddressBook::Announce);

  nb::class_<GrpcOptions>(module, "Key")
      .def_static("find",
                  [](const std::string& file, const std::string& folder, bool insecure) {
                    return GrpcOptions{FindKey({.key_file = file, .insecure = insecure}, folder)};
                  })
      .def_static("of_secret", [](const std::string& secret) {
        return GrpcOptions{JobKey(secret, "the job's key")};
      });
}

void Connect(Connection* self, const GrpcOptions& key, AddressBook& book, uint32_t servers,
             uint32_t rank, uint32_t workers, double timeout, bool in_step) {
  if (servers == 0 || servers > kBuckets || workers > kMaxWorkers) {
    throw InputError("the job has {} workers and {} servers, but needs 1 to {} and 1 to {}",
                     workers, servers, kMaxWorkers, kBuckets);
  }
  const TaskConfig config{.name = {Role::kWorker, rank},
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
  const Outcome outcome = host->AwaitEnd(seconds, &CheckSignals);
  if (outcome.kind > Outcome::kDone) throw PeerFailed(outcome);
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
          "rest", [](Connection& c) { c->client.Rest(); }, WithoutGil())
      .def(
          "leave",
          [](Connection& c, bool failed, const std::string& message) {
            c->client.Leave({failed ? Outcome::kFailed : Outcome::kDone, message});
          },
          WithoutGil())
      .def_prop_ro("tables", [](Connection& c) -> TableStore& { return c->client.tables(); })
      .def_prop_ro("bytes_sent", [](Connection& c) { return c->client.stats().bytes_sent.load(); })
      .def_prop_ro("bytes_received",
                   [](Connection& c) { return c->client.stats().bytes_received.load(); });

  nb::class_<Host>(module, "Host")
      .def(
          "__init__",
          [](Host* self, const GrpcOptions& key, const std::string& listen, int threads) {
            new (self) Host(std::make_unique<JobHost>(MakeGrpcTransport(key), listen, threads,
                                                      ProcessMemory()));
          },
          "key"_a, "listen"_a, "threads"_a)
      .def_prop_ro("address", [](const Host& host) { return host->address(); })
      .def("await_end", AwaitEnd, WithoutGil());
  module.def("usable_cores", UsableCores);
}

}  // namespace rowmill::python
