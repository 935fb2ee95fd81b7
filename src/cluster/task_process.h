// Sets up a process as one task of a job.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cluster/cluster_options.h"
#include "cluster/rpc/job_key.h"
#include "cluster/rpc/transport.h"
#include "cluster/task_metrics.h"

namespace rowmill::cluster {

// From the flags or ROWMILL_KEY, or else job.key in `folder`, which is made if need be. Nothing
// under --insecure.
std::optional<JobKey> FindKey(const TaskOptions& options, const std::string& folder);

// What every real task has: a transport with the job's key, and counters that it serves if asked
// to.
struct TaskProcess {
  // `local_rank` is added to the port for metrics.
  TaskProcess(const TaskOptions& options, const std::string& folder, TaskName name,
              uint32_t local_rank);

  TaskConfig config;  // With the name, timeouts, version, instruction set and incarnation.
  TaskStats stats;
  MetricsFile metrics_file;
  std::optional<MetricsServer> metrics;
  std::unique_ptr<Transport> transport;
};

}  // namespace rowmill::cluster
