// One worker's view of its job: the other workers, and the model's tables that they share.

#pragma once

#include <cstdint>
#include <ctime>
#include <string>
#include <vector>

#include "base/collective.h"
#include "store/handover.h"
#include "store/local_table_store.h"
#include "store/model_tables.h"

namespace rowmill::store {

// One process's part in a job.
struct TaskReport {
  static double OwnCpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

  std::string role;
  int64_t pid = 0;
  uint64_t examples = 0;
  uint64_t rows = 0;
  uint64_t peak_memory = 0;
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  uint64_t calls = 0;  // A worker's, to the table servers.
  double cpu_seconds = 0;
  double busy_seconds = 0;
  double waiting_seconds = 0;  // For other processes.
};

class Worker : public Collective {
 public:
  virtual ModelTables& tables() = 0;

  // Whether pushes are applied as they arrive, so that workers drift apart.
  virtual bool is_async() const { return false; }
  // Whether this worker has restarted while the others go on. It must plan without them.
  virtual bool joins_late() const { return false; }
  // A barrier. `can_catch_up` says that a worker that restarts before the next one can go on from
  // the last save, with the tables as they are.
  virtual void AwaitOthers(bool /*can_catch_up*/) {}

  // The address at which other workers can reach this one's machine. Empty if there is none.
  virtual std::string Host() const { return ""; }

  // Null unless workers may join and leave.
  virtual Handover* handover() { return nullptr; }
  // In a job that resizes, a hash of the options and the input that all its tasks share. Else 0.
  virtual uint64_t command() const { return 0; }

  // A report for every process of the job, given this worker's own.
  virtual std::vector<TaskReport> Tasks(TaskReport mine) = 0;
};

// The only worker of a job, with the tables in its own memory.
class LocalWorker final : public Worker {
 public:
  LocalWorker(io::FileSystem& files, ThreadPool& pool, const table::MemoryPolicy& memory = {})
      : store_(files, pool, memory) {}

  ModelTables& tables() override { return tables_; }

  std::vector<TaskReport> Tasks(TaskReport mine) override {
    mine.rows += store_.Status().rows;
    return {mine};
  }

 private:
  LocalTableStore store_;
  ModelTables tables_{*this, store_, &store_};
};

}  // namespace rowmill::store
