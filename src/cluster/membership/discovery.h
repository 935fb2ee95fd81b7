// Reads a task's role and peers from the variables that a scheduler sets.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cluster/cluster_options.h"
#include "cluster/task.h"
#include "net/address.h"

namespace rowmill::cluster {

// This process's place in a job that something else has started.
struct Placement {
  TaskName name;
  uint32_t workers = 0;  // At most.
  uint32_t servers = 0;
  // Empty if the launcher gives only ranks. Servers then pick their ports, and leave their
  // addresses in the model's folder under `tag`.
  std::vector<net::Address> server_addresses;
  std::string tag;
  bool spans_hosts = false;
  // How many of the job's tasks are on this host, and this one's place among them, where known.
  uint32_t local_tasks = 1;
  uint32_t local_rank = 0;
  uint32_t graph_servers = 0;
  // TensorFlow's evaluator has no part to play.
  bool is_spare = false;

  // This server's place among the addresses, where the graph servers come last.
  uint32_t address_index() const {
    return name.index + (name.role == Role::kGraphServer ? servers : 0);
  }
};

// Set by our launchers for their tasks: the job's number, in hex.
inline constexpr const char* kJobVariable = "ROWMILL_JOB";

// Set where the scheduler starts each task when it can, and again if it is displaced: how many
// seconds a task may take to turn up.
inline constexpr const char* kStartSecondsVariable = "ROWMILL_START_SECONDS";

// Returns a variable's value, or "" if it is not set.
using Environment = std::function<std::string(const std::string& name)>;

// On Kubernetes, some of OpenPAI's variables spell a role in lower-case letters and digits only.
std::string PaiSpelling(std::string_view role);

// Looks at the flags, then at each launcher's variables. Nothing if this process stands alone.
// docs/cluster.md lists the rules.
std::optional<Placement> Discover(const ClusterOptions& options, const Environment& environment);

}  // namespace rowmill::cluster
