// Runs a table server inside a user's process.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/function_ref.h"
#include "base/thread_pool.h"
#include "cluster/tables/table_server.h"

namespace rowmill::cluster {

// A server for one job of Clients, on background threads of this process: a `ps` task, or a worker
// that also holds a share of the rows.
class JobHost {
 public:
  JobHost(std::unique_ptr<Transport> transport, const std::string& listen, int threads,
          const table::MemoryPolicy& memory = {});
  JobHost(const JobHost&) = delete;
  JobHost& operator=(const JobHost&) = delete;
  ~JobHost() { transport_->Stop(); }

  const std::string& address() const { return address_; }
  // Returns when no worker is left, or if none has come within `seconds`. `keep_waiting` is as for
  // Transport::AwaitInSlices.
  Outcome AwaitEnd(double seconds, FunctionRef<void()> keep_waiting);

 private:
  const std::unique_ptr<Transport> transport_;
  ThreadPool pool_;
  TaskStats stats_;
  store::LocalTableStore tables_;
  const TaskConfig config_;
  TableServer server_;
  std::string address_;
  std::optional<Outcome> outcome_;
};

}  // namespace rowmill::cluster
