// The life of each kind of task. Each returns when its job has ended well, and stops the transport.
// If the job failed, they throw JobFailed.
#pragma once

#include <functional>
#include <string>

#include "base/function_ref.h"
#include "base/thread_pool.h"
#include "cluster/cluster_worker.h"
#include "cluster/rpc/transport.h"
#include "cluster/task.h"
#include "io/file_system.h"

namespace rowmill::cluster {

// Calls `work` once all tasks are there, and again whenever they change. While a step
// is on the network, the worker runs a job of its `pool`.
void RunWorker(Transport& transport, const TaskConfig& config, TaskStats& stats,
               FunctionRef<void(ClusterWorker& worker)> work, ThreadPool* pool = nullptr);

struct ServerPlace {
  std::string listen;
  // Told the address once the server listens there.
  std::function<void(const std::string&)> announce;
};

// For a job that resizes, and must stop while no workers are at work. It saves the run, and returns
// what to tell the user of that.
using SaveRun = std::function<std::string(store::Handover&)>;

void RunServer(Transport& transport, const TaskConfig& config, const ServerPlace& place,
               io::FileSystem& files, ThreadPool& pool, TaskStats& stats, const SaveRun& save = {});

// Serves one job after another, as their only server, until `should_stop`. Its tables are restored
// from `folder` at the start, and saved there after each job that changed them and at the end.
void RunStandingServer(Transport& transport, const TaskConfig& config, const ServerPlace& place,
                       const std::string& folder, io::FileSystem& files, ThreadPool& pool,
                       TaskStats& stats, FunctionRef<bool()> should_stop);

}  // namespace rowmill::cluster
