#include "api/job.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "api/launcher.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/os/machine.h"
#include "base/os/process.h"
#include "base/text.h"
#include "checkpoint/output_guard.h"
#include "cluster/membership/address_book.h"
#include "cluster/roles.h"
#include "cluster/task_process.h"
#include "data/source/input_files.h"
#include "kernels/isa.h"
#include "store/worker.h"
#include "train/doctor.h"
#include "train/handover.h"

namespace rowmill::api {
namespace {

std::string FingerprintOf(const std::vector<std::vector<std::string>>& inputs) {
  uint64_t all = 0;
  for (const std::vector<std::string>& patterns : inputs) {
    const std::vector<data::InputFile> files = data::FindInputFiles(patterns);
    if (!data::CanReread(files))
      throw InputError("every worker reads the input, so in a cluster it cannot be a pipe");
    all = Mix(all + data::FingerprintOfEnds(files));
  }
  return ToHex(all);
}

// The same for every way to write one path, whether or not the file exists yet.
std::string ResolvedPath(const std::string& path) {
  namespace fs = std::filesystem;
  if (io::IsUrl(path)) return io::JoinPath(path, "");
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) return path;
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

std::string ListenAddress(const cluster::Placement& placement, const cluster::TaskOptions& options,
                          const cluster::Timeouts& timeouts) {
  const bool listed = !placement.server_addresses.empty();
  net::Address address =
      listed ? placement.server_addresses[placement.address_index()] : net::Address{"127.0.0.1"};
  if (!options.listen.empty()) {
    const bool has_port =
        options.listen.find(':') != std::string::npos && !options.listen.ends_with(']');
    const net::Address given = net::Address::Parse(
        has_port ? options.listen : fmt::format("{}:{}", options.listen, address.port), "--listen");
    // The other tasks choose TLS by the address that they were given.
    if (listed && !options.insecure && given.is_loopback() != address.is_loopback()) {
      throw InputError(
          "--listen is {} and the job lists this server as {}. Both must be loopback, or neither",
          given.ToString(), address.ToString());
    }
    return given.ToString();
  }
  if (!placement.spans_hosts) return net::AddressToListenOn(address, timeouts.start()).ToString();
  address.host = net::OwnNetworkAddress();
  if (!address.host.empty()) return address.ToString();
  log::Warning(
      "the name {} gives no address that other hosts could reach, so this server listens on "
      "loopback. Give one with --listen",
      HostName());
  return "127.0.0.1:0";
}

// Throws the error whose exit status tells the scheduler whether to start this task again.
[[noreturn]] void ThrowAsOwn(const cluster::JobFailed& failure) {
  using enum cluster::Outcome::Kind;
  const auto& [kind, cause, reporter] = failure.outcome();
  // The launcher reports one failure for all its tasks, which needs no task's name.
  const std::string message = MeetingPlace::OfThisTask() ? cause : failure.what();
  const bool is_restarted = !ProcessVariable(cluster::kStartSecondsVariable).empty();
  if (kind == kBadInput || (is_restarted && kind == kNeverMet)) throw InputError("{}", message);
  if (kind == kLeft || (is_restarted && kind == kDisrupted)) throw Displaced("{}", message);
  throw Error("{}", message);
}

// What other tasks should dial for a server that listens on every interface.
std::string Reachable(const std::string& bound) {
  net::Address address = net::Address::Parse(bound, "--listen");
  if (address.host == "0.0.0.0" || address.host == "::") address.host = HostName();
  return address.ToString();
}

}  // namespace

OptionList JobOptions::MachineList() {
  OptionList list;
  Append(list, "Machine", machine.List());
  Append(list, "Machine", memory.List());
  Append(list, "Machine", trace.List());
  return list;
}

OptionList JobOptions::List() {
  OptionList list = MachineList();
  Append(list, "Cluster", cluster.List(kind == kTraining, has_graph));
  return list;
}

std::optional<CommandResult> Job::Run(Work work) {
  const cluster::ClusterOptions& cluster = options_.cluster;
  PinIsa(options_.machine.isa);
  options_.memory.Policy();  // So that one process reports a bad size, and not all.
  CheckTrace();
  if (cluster.staleness && cluster.mode != "async")
    throw InputError("--staleness needs --mode async");
  if (cluster.resizes() && (!is_training() || cluster.mode == "async")) {
    throw InputError("--workers is {}, but {} needs a fixed number", AsTyped(*cluster.workers),
                     is_training() ? "--mode async" : description_.invocation.command);
  }
  const std::optional<cluster::Placement> placement = cluster::Discover(cluster, ProcessVariable);
  if (!placement) {
    const bool has_tasks = cluster.workers || cluster.servers ||
                           cluster.graph_servers.value_or(0) != 0 || cluster.mode == "async";
    return has_tasks ? Launch() : RunAlone(work);
  }
  if (placement->is_spare) {
    log::Info("this task has nothing to do: the workers evaluate the model themselves");
    return std::nullopt;
  }
  try {
    return RunTask(*placement, work);
  } catch (const cluster::JobFailed& failure) {
    ThrowAsOwn(failure);
  }
}

std::map<std::string, std::string> Job::ConfigFingerprint(
    const cluster::Placement& placement) const {
  const auto& [program, invocation, folder, inputs, shared, load_graph] = description_;
  const cluster::ClusterOptions& cluster = options_.cluster;
  std::map<std::string, std::string> facts = {
      {"command", std::string(Split(invocation.command, ' ')[0])},
      {"number of workers", AsTyped(cluster.workers.value_or(placement.workers))},
      {"number of servers", std::to_string(placement.servers)},
      {"number of graph servers", std::to_string(placement.graph_servers)}};
  // A server may be started without the data and the options, as in TensorFlow scripts.
  if (placement.name.role != cluster::Role::kServer || !inputs.front().empty()) {
    const Json given = ToJson(shared);
    for (const Option& option : shared)
      facts["--" + option.name] = option.is_set() ? AsTyped(given[option.name]) : "not given";
    facts["--mode"] = cluster.mode.empty() ? "sync" : cluster.mode;
    facts["--staleness"] = cluster.staleness ? std::to_string(*cluster.staleness) : "not given";
  }
  if (placement.name.role != cluster::Role::kServer)
    facts["input's fingerprint"] = FingerprintOf(inputs);
  if (placement.name.role != cluster::Role::kWorker) return facts;

  // The folder tells a restarted worker from a worker of another job with the same options.
  facts["model's folder"] = ResolvedPath(folder);
  if (!is_training()) {
    // Only the chief writes there, so the workers need not agree with each other.
    const std::string out = invocation.options.value("out", "-");
    facts["--out as " + placement.name.ToString()] = out == "-" ? "not given" : ResolvedPath(out);
  }
  return facts;
}

void Job::CheckTrace() const {
  const TraceOptions& trace = options_.trace;
  if (trace.threads && trace.file.empty()) throw InputError("--trace-threads needs --trace");
  if (trace.file == "-") throw InputError("--trace needs the name of a file");
  if (trace.file.empty()) return;
  for (const std::vector<std::string>& patterns : description_.inputs)
    checkpoint::RequireReplaceable(trace.file, data::FindInputFiles(patterns));
}

void Job::WarnIfSlow(int threads) const {
  if (!is_training()) return;
  for (const std::string& warning : train::Warnings(train::Setup::Current(), threads))
    log::Warning("{}", warning);
}

std::optional<CommandResult> Job::RunAlone(Work work) const {
  if (!options_.cluster.task.metrics.empty())
    throw InputError("--metrics is for the tasks of a cluster. Add --workers 1");
  TracedPool threads(options_.trace, options_.machine.ThreadCount());
  ThreadPool& pool = threads.pool();
  WarnIfSlow(options_.machine.ThreadCount());
  cluster::TaskStats stats;
  const cluster::MetricsFile metrics(cluster::TaskName(), stats);
  store::LocalWorker worker(io::SystemFiles(), pool, options_.memory.Policy());
  worker.tables().on_push = [&](const store::Push& push) {
    stats.CountStep(push.step, push.report.stats);
    stats.rows = worker.tables().status().rows;
  };
  return work(worker, pool, 0);
}

std::optional<CommandResult> Job::Launch() const {
  const cluster::ClusterOptions& cluster = options_.cluster;
  FingerprintOf(description_.inputs);  // So that one process reports a missing file, and not all.
  const int64_t restarts = cluster.max_restarts.value_or(cluster::ClusterOptions::kDefaultRestarts);
  LocalJob job{
      .program = description_.program,
      .invocation = description_.invocation,
      .variables = {{cluster::kJobVariable, ToHex(HashText(cluster::JobKey::NewSecret()) | 1)}},
      .resizes = cluster.resizes(),
      .max_restarts = is_training() ? restarts : 0,
      .timeouts = {cluster.task.timeout.value_or(cluster::Timeouts().timeout)}};
  Json& options = job.invocation.options;
  CountRange workers = cluster.workers.value_or(1);
  const int64_t servers = cluster.servers.value_or(1);
  if (!cluster.workers && cluster.mode == "async") {
    // On one machine, async means a worker for each thread, up to the default lanes.
    workers = std::min(options_.machine.ThreadCount(), 8);
    options["threads"] = 1;
  }
  options.update({{"workers", workers}, {"servers", servers}, {"quiet", log::IsQuiet()}});
  for (const auto& [role, count] :
       {std::pair{cluster::Role::kServer, servers},
        {cluster::Role::kGraphServer, cluster.graph_servers.value_or(0)},
        {cluster::Role::kWorker, workers.most}}) {
    for (uint32_t index = 0; index < count; ++index) job.tasks.push_back({role, index});
  }
  if (cluster.task.key_file.empty() && ProcessVariable("ROWMILL_KEY").empty()) {
    // A key in the model's folder would be published with the model.
    job.variables["ROWMILL_KEY"] = cluster::JobKey::NewSecret();
  } else {
    cluster::FindKey(cluster.task, "");  // So that one process reports a bad key, and not all.
  }
  return RunLocalJob(std::move(job));
}

std::optional<CommandResult> Job::RunTask(const cluster::Placement& placement, Work work) {
  const cluster::ClusterOptions& cluster = options_.cluster;
  auto fingerprint = ConfigFingerprint(placement);
  const std::optional<MeetingPlace> meeting_place = MeetingPlace::OfThisTask();
  cluster::AddressBook book(placement,
                            meeting_place ? meeting_place->folder() : description_.folder);
  cluster::TaskProcess task(cluster.task, description_.folder, placement.name,
                            placement.local_rank);
  cluster::TaskConfig& config = task.config;
  config.workers = placement.workers;
  if (cluster.resizes()) config.fewest_workers = cluster.workers.value().least;
  config.servers = placement.servers;
  config.graph_servers = placement.graph_servers;
  if (config.graph_servers != 0 && !options_.has_graph)
    throw InputError("the job has graph servers, but this command has no graph");
  if (cluster.mode == "async") config.staleness = cluster.staleness.value_or(INT64_MAX);
  config.address_of = [&book](uint32_t server) { return book.Find(server); };
  config.addresses_are_fixed = book.is_fixed();
  config.config_fingerprint.merge(fingerprint);
  if (const std::string job = ProcessVariable(cluster::kJobVariable); !job.empty())
    config.job = FromHex(job);
  config.memory = options_.memory.Policy();
  config.can_recover = is_training();

  // Workers and servers take turns, so each role may use all of a host's cores.
  const bool is_worker = placement.name.role == cluster::Role::kWorker;
  const uint32_t sharing =
      std::min(placement.local_tasks, is_worker ? placement.workers : placement.servers);
  const int thread_count = options_.machine.threads
                               ? options_.machine.ThreadCount()
                               : std::max(1, UsableCores() / static_cast<int>(sharing));
  TracedPool threads(options_.trace, thread_count,
                     fmt::format("{}-{}", NameOf(placement.name.role), placement.name.index));
  ThreadPool& pool = threads.pool();
  if (placement.name == cluster::TaskName()) WarnIfSlow(thread_count);
  if (is_worker) {
    std::optional<CommandResult> result;
    const auto run = [&](cluster::ClusterWorker& worker) {
      std::optional<cluster::GraphServers> servers;
      if (config.graph_servers != 0) graph_servers_ = &servers.emplace(worker.context());
      worker.ForgetWaiting();  // For the graph servers to read their files.
      result = work(worker, pool, worker.job());
      if (result) result->is_chiefs = worker.is_chief();
    };
    // Further threads run the pool's jobs in any case.
    cluster::RunWorker(*task.transport, config, task.stats, run,
                       thread_count == 1 ? &pool : nullptr);
    return result;
  }
  const auto announce = [&](const std::string& address) {
    book.Announce(placement.address_index(), Reachable(address));
    if (meeting_place) return;
    const bool tls = !cluster.task.insecure && !net::Address::Parse(address, "").is_loopback();
    log::Info("{} listens on {}{}", placement.name.ToString(), address, tls ? " with TLS" : "");
  };
  const cluster::ServerPlace place{
      .listen = ListenAddress(placement, cluster.task, config.timeouts), .announce = announce};
  if (placement.name.role == cluster::Role::kGraphServer) {
    const auto load = [&](table::BucketRange own) { return description_.load_graph(own, pool); };
    cluster::RunGraphServer(*task.transport, config, place, load, task.stats);
  } else {
    const auto save = [&](store::Handover& handover) {
      return train::SaveBeforeStopping(handover, io::SystemFiles(), description_.folder);
    };
    cluster::RunServer(*task.transport, config, place, io::SystemFiles(), pool, task.stats, save);
  }
  return std::nullopt;
}

const graph::Graph& Job::graph(ThreadPool& pool) {
  if (graph_servers_ != nullptr) return graph_servers_->graph();
  const trace::Event event("load graph");
  if (own_graph_ == nullptr) own_graph_ = description_.load_graph({}, pool);
  return *own_graph_;
}

std::vector<store::TaskReport> Job::GraphServerReports() const {
  return graph_servers_ != nullptr ? graph_servers_->Reports() : std::vector<store::TaskReport>();
}

}  // namespace rowmill::api
