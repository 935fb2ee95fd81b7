#include "cluster/membership/discovery.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cctype>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "cluster/rpc/protocol.h"

namespace rowmill::cluster {
namespace {

// A worker that joins without an index draws one of so many.
constexpr uint32_t kSpareIndexes = 1'000'000'000;

std::string Required(const Environment& environment, const std::string& name) {
  std::string value = environment(name);
  if (value.empty()) throw InputError("the launcher's variable {} is not set", name);
  return value;
}

uint32_t Number(const Environment& environment, const std::string& name) {
  const std::string text = Required(environment, name);
  if (const auto value = ParseInteger<uint32_t>(text)) return *value;
  throw InputError("{} is '{}', but must be a whole number", name, Printable(text));
}

template <class Texts>
std::vector<net::Address> Addresses(const Texts& texts, std::string_view source) {
  std::vector<net::Address> addresses;
  for (const auto& text : texts) {
    addresses.push_back(net::Address::Parse(Trim(text), source));
    if (addresses.back().port == 0)
      throw InputError("{}: '{}' needs a port other than 0", source, Printable(text));
  }
  return addresses;
}

Placement Listed(TaskName name, size_t workers, const std::vector<net::Address>& servers) {
  return {.name = name,
          .workers = static_cast<uint32_t>(workers),
          .servers = static_cast<uint32_t>(servers.size()),
          .server_addresses = servers};
}

std::optional<Placement> FromFlags(const ClusterOptions& options, const Environment& environment) {
  if (options.job_name.empty() && !options.task_index && options.ps_hosts.empty() &&
      options.worker_hosts.empty())
    return std::nullopt;
  const bool counted = options.workers && options.servers && options.ps_hosts.empty();
  if (options.job_name.empty() ||
      (!counted &&
       (options.ps_hosts.empty() || (options.worker_hosts.empty() && !options.workers)))) {
    throw InputError(
        "a task started by hand needs --ps_hosts, --worker_hosts, --job_name and --task_index");
  }
  TaskName name{options.job_name == "ps" ? Role::kServer : Role::kWorker,
                static_cast<uint32_t>(options.task_index.value_or(0))};
  const bool is_nameless = options.resizes() && name.role == Role::kWorker && !options.task_index;
  if (is_nameless) name.index = kMaxWorkers + std::random_device()() % kSpareIndexes;
  const size_t workers = options.worker_hosts.empty() || options.resizes()
                             ? static_cast<size_t>(options.workers.value().most)
                             : options.worker_hosts.size();
  Placement placement = Listed(name, workers, Addresses(options.ps_hosts, "--ps_hosts"));
  if (!counted) return placement;
  placement.servers = static_cast<uint32_t>(options.servers.value());
  placement.tag = environment(kJobVariable);
  placement.local_tasks = placement.workers + placement.servers;
  placement.local_rank =
      (is_nameless ? 0 : name.index) + (name.role == Role::kServer ? placement.workers : 0);
  return placement;
}

std::optional<Placement> FromTfConfig(const ClusterOptions& /*options*/,
                                      const Environment& environment) try {
  const std::string text = environment("TF_CONFIG");
  if (text.empty()) return std::nullopt;
  const Json config = ParseShallow(text);
  if (!config.contains("cluster")) return std::nullopt;
  const auto hosts = [&](const char* role) {
    return config["cluster"].value(role, std::vector<std::string>());
  };
  // The chief is a worker, and comes first.
  const size_t chiefs = hosts("chief").size() + hosts("master").size();
  const size_t workers = chiefs + hosts("worker").size();
  const std::string type = config.at("task").at("type");
  const uint32_t index = config.at("task").value("index", 0U);
  if (type == "evaluator") return Placement{.is_spare = true};
  if (hosts("ps").empty() && workers <= 1) return std::nullopt;
  if (type != "ps" && type != "worker" && type != "chief" && type != "master")
    throw InputError("TF_CONFIG: unknown task type '{}'", Printable(type));
  return Listed({type == "ps" ? Role::kServer : Role::kWorker,
                 index + static_cast<uint32_t>(type == "worker" ? chiefs : 0)},
                workers, Addresses(hosts("ps"), "TF_CONFIG"));
} catch (const Json::exception& error) {
  throw InputError("TF_CONFIG is not valid: {}", error.what());
}

std::optional<Placement> FromPaddle(const ClusterOptions& /*options*/,
                                    const Environment& environment) {
  const std::string list = environment("PADDLE_PSERVERS_IP_PORT_LIST");
  if (list.empty()) return std::nullopt;
  const std::vector<std::string_view> servers = Split(list, ',');
  const std::string role = Required(environment, "TRAINING_ROLE");
  TaskName name;
  if (role == "TRAINER") {
    name.index = Number(environment, "PADDLE_TRAINER_ID");
  } else if (role == "PSERVER") {
    const std::string own =
        Required(environment, "POD_IP") + ':' + Required(environment, "PADDLE_PORT");
    name = {Role::kServer,
            static_cast<uint32_t>(std::ranges::find(servers, own) - servers.begin())};
    if (name.index == servers.size())
      throw InputError("POD_IP:PADDLE_PORT, {}, is not in PADDLE_PSERVERS_IP_PORT_LIST",
                       Printable(own));
  } else {
    throw InputError("TRAINING_ROLE is '{}', but must be TRAINER or PSERVER", Printable(role));
  }
  return Listed(name, Number(environment, "PADDLE_TRAINERS_NUM"),
                Addresses(servers, "PADDLE_PSERVERS_IP_PORT_LIST"));
}

bool IsServerRole(std::string_view role) {
  std::string name = PaiSpelling(role);
  while (!name.empty() && IsDigit(name.back())) name.pop_back();
  return name == "ps" || name.ends_with("server") || name.ends_with("servers");
}

bool IsGraphRole(std::string_view role) {
  return IsServerRole(role) && PaiSpelling(role).starts_with("graph");
}

std::string OpenPaiAddress(const Environment& environment, const std::string& role,
                           uint32_t index) {
  for (const std::string& spelling : {role, PaiSpelling(role)}) {
    const std::string host = environment(fmt::format("PAI_HOST_IP_{}_{}", spelling, index));
    for (const std::string& label : {role, std::string("ps"), std::string("http")}) {
      const std::string ports =
          environment(fmt::format("PAI_PORT_LIST_{}_{}_{}", spelling, index, label));
      if (!host.empty() && !ports.empty()) return fmt::format("{}:{}", host, Split(ports, ',')[0]);
    }
  }
  throw InputError("PAI_HOST_IP_{0}_{1} or PAI_PORT_LIST_{0}_{1}_http is not set", role, index);
}

// How many of the tasks on this one's host come before it, workers first.
uint32_t OpenPaiLocalRank(const Environment& environment, std::vector<std::string_view> roles,
                          std::string_view own_role, uint32_t own_index) {
  const auto host_of = [&](std::string_view role, uint32_t index) {
    const std::string host = environment(fmt::format("PAI_HOST_IP_{}_{}", role, index));
    return host.empty() ? environment(fmt::format("PAI_HOST_IP_{}_{}", PaiSpelling(role), index))
                        : host;
  };
  const std::string own_host = host_of(own_role, own_index);
  std::stable_partition(roles.begin(), roles.end(), std::not_fn(IsServerRole));
  uint32_t rank = 0;
  for (const std::string_view role : roles) {
    const uint32_t before =
        role == own_role ? own_index
                         : Number(environment, fmt::format("PAI_TASK_ROLE_TASK_COUNT_{}", role));
    for (uint32_t i = 0; i < std::min(before, kMaxWorkers); ++i)
      rank += host_of(role, i) == own_host ? 1 : 0;
    if (role == own_role) break;
  }
  return rank;
}

std::optional<Placement> FromOpenPai(const ClusterOptions& options,
                                     const Environment& environment) {
  const std::string list = environment("PAI_TASK_ROLE_LIST");
  std::vector<std::string_view> roles = Split(list, ',');
  std::stable_partition(roles.begin(), roles.end(), std::not_fn(IsGraphRole));
  if (std::ranges::none_of(roles, IsServerRole)) return std::nullopt;
  const std::string own_role = Required(environment, "PAI_CURRENT_TASK_ROLE_NAME");
  if (std::ranges::count(roles, own_role) == 0)
    throw InputError("role '{}' is not in PAI_TASK_ROLE_LIST", Printable(own_role));
  const uint32_t own_index = Number(environment, "PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX");
  TaskName name{IsServerRole(own_role) ? Role::kServer : Role::kWorker, own_index};
  size_t workers = 0;
  uint32_t graph_servers = 0;
  std::vector<std::string> servers;
  for (const std::string_view role : roles) {
    const uint32_t count = Number(environment, fmt::format("PAI_TASK_ROLE_TASK_COUNT_{}", role));
    if (role == own_role)
      name.index += static_cast<uint32_t>(IsServerRole(role) ? servers.size() : workers);
    if (!IsServerRole(role)) workers += count;
    if (IsGraphRole(role)) graph_servers += count;
    for (uint32_t i = 0; i < count && IsServerRole(role); ++i)
      servers.push_back(OpenPaiAddress(environment, std::string(role), i));
  }
  Placement placement = Listed(name, workers, Addresses(servers, "OpenPAI's variables"));
  placement.graph_servers = graph_servers;
  // Only the port for metrics needs it, and a large job has many variables to search.
  if (!options.task.metrics.empty())
    placement.local_rank = OpenPaiLocalRank(environment, roles, own_role, own_index);
  return placement;
}

// The variables of a launcher that gives each task only a rank.
struct Ranks {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  const char* job;
};

// Inner launchers first: torchrun and mpirun often run inside Slurm.
constexpr std::array kRankLaunchers = {
    Ranks{.rank = "RANK",
          .size = "WORLD_SIZE",
          .local_rank = "LOCAL_RANK",
          .local_size = "LOCAL_WORLD_SIZE",
          .job = "MASTER_PORT"},
    Ranks{.rank = "OMPI_COMM_WORLD_RANK",
          .size = "OMPI_COMM_WORLD_SIZE",
          .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK",
          .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
          .job = "PMIX_NAMESPACE"},
    Ranks{.rank = "PMI_RANK",
          .size = "PMI_SIZE",
          .local_rank = "MPI_LOCALRANKID",
          .local_size = "MPI_LOCALNRANKS",
          .job = "PMI_JOBID"},
    Ranks{.rank = "SLURM_PROCID",
          .size = "SLURM_STEP_NUM_TASKS",
          .local_rank = "SLURM_LOCALID",
          .local_size = "",
          .job = "SLURM_JOB_ID"},
};

// Workers come first, so that rank 0 prints the result.
Placement Divided(uint32_t rank, uint32_t size, const ClusterOptions& options) {
  const int64_t servers = options.servers.value_or(
      options.workers ? size - options.workers->most
                      : std::max(1U, size / 4) + options.graph_servers.value_or(0));
  const int64_t workers = options.workers.value_or(size - servers).most;
  if (workers < 1 || servers < 1 || workers + servers != size) {
    throw InputError(
        "the launcher started {} tasks. --workers and --servers{} must add up to that, with at "
        "least one of each",
        size, options.graph_servers ? " and --graph-servers" : "");
  }
  const auto count = static_cast<uint32_t>(workers);
  return {
      .name = rank < count ? TaskName{Role::kWorker, rank} : TaskName{Role::kServer, rank - count},
      .workers = count,
      .servers = static_cast<uint32_t>(servers)};
}

std::optional<Placement> FromRanks(const ClusterOptions& options, const Environment& environment) {
  for (const Ranks& names : kRankLaunchers) {
    if (environment(names.rank).empty() || environment(names.size).empty()) continue;
    // srun sets PMI's variables too, but tells more by its own.
    if (std::string_view(names.rank) == "PMI_RANK" && environment(names.local_size).empty() &&
        !environment("SLURM_STEP_NUM_TASKS").empty())
      continue;
    const uint32_t size = Number(environment, names.size);
    if (size == 1) return std::nullopt;
    Placement placement = Divided(Number(environment, names.rank), size, options);
    placement.tag = environment(names.job);
    if (!environment(names.local_rank).empty())
      placement.local_rank = Number(environment, names.local_rank);
    if (!environment(names.local_size).empty()) {
      placement.local_tasks = std::max(1U, Number(environment, names.local_size));
      placement.spans_hosts = placement.local_tasks < size;
    } else {
      // Slurm confines each task to its own cores, so only the number of hosts matters.
      const std::string hosts = environment("SLURM_STEP_NODELIST");
      // Kubeflow gives each rank a pod, and says only where the first is.
      const net::Address master{environment("MASTER_ADDR")};
      placement.spans_hosts = hosts.find_first_of("[,") != std::string::npos ||
                              (hosts.empty() && !master.host.empty() && !master.is_loopback());
    }
    return placement;
  }
  return std::nullopt;
}

// An Indexed Job does not say how many pods it has, and without the flags each runs on its own.
std::optional<Placement> FromKubernetes(const ClusterOptions& options,
                                        const Environment& environment) {
  if (environment("JOB_COMPLETION_INDEX").empty() || (!options.workers && !options.servers))
    return std::nullopt;
  if (!options.workers || !options.servers)
    throw InputError(
        "in an Indexed Job, give both --workers and --servers, adding up to its completions");
  Placement placement =
      Divided(Number(environment, "JOB_COMPLETION_INDEX"),
              static_cast<uint32_t>(options.workers->most + *options.servers), options);
  placement.spans_hosts = true;
  return placement;
}

// Until here the graph servers have counted as the last of the servers.
void SetGraphServersApart(const ClusterOptions& options, Placement& placement) {
  const auto wanted =
      static_cast<uint32_t>(options.graph_servers.value_or(placement.graph_servers));
  if ((placement.graph_servers != 0 && wanted != placement.graph_servers) ||
      (wanted != 0 && wanted >= placement.servers)) {
    throw InputError(
        "--graph-servers is {}, which does not fit a job of {} servers in all. One must be left "
        "for the tables",
        wanted, placement.servers);
  }
  placement.graph_servers = wanted;
  placement.servers -= wanted;
  if (wanted != 0 && placement.name.role == Role::kServer &&
      placement.name.index >= placement.servers)
    placement.name = {Role::kGraphServer, placement.name.index - placement.servers};
}

void Check(const Placement& placement, const ClusterOptions& options) {
  if (placement.workers == 0 || placement.workers > kMaxWorkers || placement.servers == 0 ||
      placement.servers > table::kBuckets) {
    throw InputError("the job has {} workers and {} servers, but needs 1 to {} and 1 to {}",
                     placement.workers, placement.servers, kMaxWorkers, table::kBuckets);
  }
  if (options.workers.value_or(placement.workers).most != placement.workers ||
      options.servers.value_or(placement.servers) != placement.servers) {
    throw InputError("--workers and --servers do not match the job's {} and {}", placement.workers,
                     placement.servers);
  }
  const uint32_t count = placement.name.role == Role::kWorker   ? placement.workers
                         : placement.name.role == Role::kServer ? placement.servers
                                                                : placement.graph_servers;
  if (placement.name.index >= count && !(options.resizes() && placement.name.role == Role::kWorker))
    throw InputError("this task is {}, but the job has only {}, counted from 0",
                     placement.name.ToString(), count);
}

}  // namespace

std::string PaiSpelling(std::string_view role) {
  std::string text = Lower(role);
  std::erase_if(text, [](unsigned char c) { return std::isalnum(c) == 0; });
  return text;
}

std::optional<Placement> Discover(const ClusterOptions& options, const Environment& environment) {
  ClusterOptions merged = options;
  if (merged.servers) *merged.servers += options.graph_servers.value_or(0);
  for (const auto source :
       {FromFlags, FromTfConfig, FromPaddle, FromOpenPai, FromRanks, FromKubernetes}) {
    std::optional<Placement> placement = source(merged, environment);
    if (!placement) continue;
    if (placement->is_spare) return placement;
    SetGraphServersApart(options, *placement);
    Check(*placement, options);
    return placement;
  }
  return std::nullopt;
}

}  // namespace rowmill::cluster
