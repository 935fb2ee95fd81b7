#include "cli/job.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/hash.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/temporary_folder.h"
#include "base/text.h"
#include "cluster/address_book.h"
#include "cluster/launcher.h"
#include "cluster/roles.h"
#include "cluster/task_process.h"
#include "data/input_files.h"
#include "kernels/isa.h"
#include "train/doctor.h"
#include "store/worker.h"

namespace rowmill {
namespace {

// Set by the local launcher for its tasks: a folder for their addresses.
constexpr const char* kMeetingVariable = "ROWMILL_MEETING_PLACE";

std::string FingerprintOf(const std::vector<std::vector<std::string>>& inputs) {
  uint64_t all = 0;
  for (const std::vector<std::string>& patterns : inputs) {
    const std::vector<InputFile> files = FindInputFiles(patterns);
    if (!CanReread(files))
      throw InputError("every worker reads the input, so in a cluster it cannot be a pipe");
    all = Mix(all + FingerprintOfEnds(files));
  }
  return ToHex(all);
}

// The same for every way to write one path, whether or not the file exists yet.
std::string ResolvedPath(const std::string& path) {
  namespace fs = std::filesystem;
  if (IsUrl(path)) return JoinPath(path, "");
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) return path;
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

std::string ListenAddress(const Placement& placement, const TaskOptions& options) {
  const bool listed = !placement.server_addresses.empty();
  Address address =
      listed ? placement.server_addresses[placement.address_index()] : Address{"127.0.0.1"};
  if (!options.listen.empty()) {
    const bool has_port =
        options.listen.find(':') != std::string::npos && !options.listen.ends_with(']');
    const Address given = Address::Parse(
        has_port ? options.listen : fmt::format("{}:{}", options.listen, address.port), "--listen");
    // The other tasks choose TLS by the address that they were given.
    if (listed && !options.insecure && given.is_loopback() != address.is_loopback()) {
      throw InputError(
          "--listen is {} and the job lists this server as {}. Both must be loopback, or neither",
          given.ToString(), address.ToString());
    }
    return given.ToString();
  }
  if (!placement.spans_hosts) return address.ToString();
  address.host = OwnNetworkAddress();
  if (!address.host.empty()) return address.ToString();
  log::Warning(
      "the name {} gives no address that other hosts could reach, so this server listens on "
      "loopback. Give one with --listen",
      HostName());
  return "127.0.0.1:0";
}

// What other tasks should dial for a server that listens on every interface.
std::string Reachable(const std::string& bound) {
  Address address = Address::Parse(bound, "--listen");
  if (address.host == "0.0.0.0" || address.host == "::") address.host = HostName();
  return address.ToString();
}

}  // namespace

OptionList Job::List() {
  OptionList list;
  Append(list, "Machine", machine_.List());
  Append(list, "Machine", memory_.List());
  Append(list, "Cluster", cluster_.List(kind_ == kTraining, load_graph_ != nullptr));
  return list;
}

void Job::Run(const std::string& folder, const std::vector<std::vector<std::string>>& inputs,
              const OptionList& shared, Work work) {
  PinIsa(machine_.isa);
  memory_.Policy();  // So that one process reports a bad size, and not all.
  if (cluster_.staleness && cluster_.mode != "async")
    throw InputError("--staleness needs --mode async");
  const std::optional<Placement> placement = Discover(cluster_, ProcessVariable);
  if (!placement) {
    if (!cluster_.workers && !cluster_.servers && cluster_.graph_servers.value_or(0) == 0 &&
        cluster_.mode != "async")
      return RunAlone(work);
    FingerprintOf(inputs);  // So that one process reports a missing file, and not all.
    Launch();
  }
  if (placement->is_spare)
    return log::Info("this task has nothing to do: the workers evaluate the model themselves");

  Terms terms = {{"command", std::string(Split(line_.command(), ' ')[0])},
                 {"number of workers", std::to_string(placement->workers)},
                 {"number of servers", std::to_string(placement->servers)},
                 {"number of graph servers", std::to_string(placement->graph_servers)}};
  // A server may be started without the data and the options, as in TensorFlow scripts.
  if (placement->name.role != Role::kServer || !inputs.front().empty()) {
    const Json given = ToJson(shared);
    for (const Option& option : shared)
      terms["--" + option.name] = option.is_set() ? AsTyped(given[option.name]) : "not given";
    terms["--mode"] = cluster_.mode.empty() ? "sync" : cluster_.mode;
    terms["--staleness"] = cluster_.staleness ? std::to_string(*cluster_.staleness) : "not given";
  }
  if (placement->name.role != Role::kServer) terms["input's fingerprint"] = FingerprintOf(inputs);
  // Where its results go tells a restarted worker from that of another job with the same options.
  if (placement->name.role == Role::kWorker) {
    terms["model's folder"] = ResolvedPath(folder);
    if (kind_ == kScoring) {
      // Only the chief writes there, so the workers need not agree with each other.
      const std::string out = line_.TextOf("out");
      terms["--out as " + placement->name.ToString()] =
          out.empty() || out == "-" ? "not given" : ResolvedPath(out);
    }
  }
  try {
    RunTask(*placement, folder, std::move(terms), work);
  } catch (const PeerFailed& failure) {
    // Local tasks share a terminal, on which the cause has been printed.
    if (!ProcessVariable(kMeetingVariable).empty())
      throw CommandLine::Exit{failure.bad_input() ? 2 : 1};
    if (failure.bad_input()) throw InputError("{}", failure.what());
    throw;
  }
}

void Job::WarnIfSlow(int threads) const {
  if (kind_ != kTraining) return;
  for (const std::string& warning : Warnings(Setup::Current(), threads))
    log::Warning("{}", warning);
}

void Job::RunAlone(Work work) const {
  if (!cluster_.task.metrics.empty())
    throw InputError("--metrics is for the tasks of a cluster. Add --workers 1");
  ThreadPool pool(machine_.ThreadCount());
  WarnIfSlow(pool.size());
  TaskStats stats;
  const MetricsFile metrics(TaskName(), stats);
  LocalWorker worker(SystemFiles(), pool, memory_.Policy());
  worker.tables().on_push = [&](const Push& push) {
    stats.CountStep(push.step, push.report.stats);
    stats.rows = worker.tables().status().rows;
  };
  work(worker, pool, 0);
}

void Job::Launch() const {
  const TemporaryFolder meeting_place;
  const int64_t restarts = cluster_.max_restarts.value_or(ClusterOptions::kDefaultRestarts);
  LocalJob job{
      .variables = {fmt::format("{}={}", kJobVariable, ToHex(HashText(JobKey::NewSecret()) | 1)),
                    fmt::format("{}={}", kMeetingVariable, meeting_place.path())},
      .workers = static_cast<uint32_t>(cluster_.workers.value_or(1)),
      .servers = static_cast<uint32_t>(cluster_.servers.value_or(1)),
      .graph_servers = static_cast<uint32_t>(cluster_.graph_servers.value_or(0)),
      .max_restarts = kind_ == kTraining ? restarts : 0,
      .patience = {cluster_.task.timeout.value_or(Patience().timeout)}};
  CommandLine::Values values;
  if (!cluster_.workers && cluster_.mode == "async") {
    // On one machine, async means a worker for each thread, up to the default lanes.
    job.workers = static_cast<uint32_t>(std::min(machine_.ThreadCount(), 8));
    values["threads"] = "1";
  }
  values["workers"] = std::to_string(job.workers);
  values["servers"] = std::to_string(job.servers);
  job.arguments = line_.WordsWith(values);
  if (cluster_.task.key_file.empty() && ProcessVariable("ROWMILL_KEY").empty()) {
    // A key in the model's folder would be published with the model.
    job.variables.push_back("ROWMILL_KEY=" + JobKey::NewSecret());
  } else {
    FindKey(cluster_.task, "");  // So that one process reports a bad key, and not all.
  }
  throw CommandLine::Exit{RunLocalJob(job)};
}

void Job::RunTask(const Placement& placement, const std::string& folder, Terms terms, Work work) {
  const std::string meeting_place = ProcessVariable(kMeetingVariable);
  AddressBook book(placement, meeting_place.empty() ? folder : meeting_place);
  TaskProcess task(cluster_.task, folder, placement.name, placement.local_rank);
  TaskConfig& config = task.config;
  config.workers = placement.workers;
  config.servers = placement.servers;
  config.graph_servers = placement.graph_servers;
  if (config.graph_servers != 0 && !load_graph_)
    throw InputError("the job has graph servers, but this command has no graph");
  if (cluster_.mode == "async") config.staleness = cluster_.staleness.value_or(INT64_MAX);
  config.address_of = [&book](uint32_t server) { return book.Find(server); };
  config.addresses_are_fixed = book.is_fixed();
  config.terms.merge(terms);
  if (const std::string job = ProcessVariable(kJobVariable); !job.empty())
    config.job = FromHex(job);
  config.memory = memory_.Policy();
  config.can_recover = kind_ == kTraining;

  // Workers and servers take turns, so each role may use all of a host's cores.
  const bool is_worker = placement.name.role == Role::kWorker;
  const uint32_t sharing =
      std::min(placement.local_tasks, is_worker ? placement.workers : placement.servers);
  ThreadPool pool(machine_.threads ? machine_.ThreadCount()
                                   : std::max(1, UsableCores() / static_cast<int>(sharing)));
  if (placement.name == TaskName()) WarnIfSlow(pool.size());
  if (is_worker) {
    return RunWorker(
        *task.node, config, task.stats, [&](ClusterWorker& worker) {
          std::optional<GraphServers> servers;
          graph_servers_ = config.graph_servers == 0
                               ? nullptr
                               : &servers.emplace(*task.node, worker.member(), config, task.stats);
          worker.ForgetWaiting();  // For the graph servers to read their files.
          work(worker, pool, worker.job());
        });
  }
  const auto announce = [&](const std::string& address) {
    book.Announce(placement.address_index(), Reachable(address));
    if (!meeting_place.empty()) return;
    const bool tls = !cluster_.task.insecure && !Address::Parse(address, "").is_loopback();
    log::Info("{} listens on {}{}", placement.name.ToString(), address, tls ? " with TLS" : "");
  };
  const ServerPlace place{ListenAddress(placement, cluster_.task), announce};
  if (placement.name.role == Role::kGraphServer)
    return RunGraphServer(*task.node, config, place, load_graph_, task.stats);
  RunServer(*task.node, config, place, SystemFiles(), pool, task.stats);
}

const Graph& Job::graph() {
  if (graph_servers_ != nullptr) return graph_servers_->graph();
  if (own_graph_ == nullptr) own_graph_ = load_graph_({});
  return *own_graph_;
}

std::vector<TaskReport> Job::GraphServerReports() const {
  return graph_servers_ != nullptr ? graph_servers_->Reports() : std::vector<TaskReport>();
}

}  // namespace rowmill
