// What a task knows of itself: its role, its timeouts and its counters.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/os/interrupt.h"
#include "base/os/machine.h"
#include "store/worker.h"
#include "table/keys/key.h"
#include "table/spill/memory_policy.h"

namespace rowmill::cluster {

enum class Role : uint8_t { kWorker, kServer, kGraphServer };

constexpr const char* NameOf(Role role) {
  return role == Role::kWorker ? "worker" : role == Role::kServer ? "server" : "graph-server";
}

struct TaskName {
  Role role = Role::kWorker;
  uint32_t index = 0;

  std::string ToString() const { return NameOf(role) + (" " + std::to_string(index)); }
  auto operator<=>(const TaskName&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Every wait in a cluster follows from one number: how long a task may be away.
struct Timeouts {
  double timeout = 60;
  double start_seconds = 0;  // See kStartSecondsVariable.

  // How long a request is held before the caller is told to ask again.
  double poll() const { return timeout / 30; }
  // For one try at a call that moves so many bytes.
  double call(size_t bytes = 0) const { return 3 * poll() + static_cast<double>(bytes) / 4e6; }
  // When a silent task is named in a warning.
  double notice() const { return timeout / 6; }
  // For a task that has not yet been heard from at all.
  double start() const { return std::max(2 * timeout, start_seconds); }
  // If a wait took far longer than `expected`, this process was frozen for the difference. It could
  // receive nothing then, so that time does not count as a peer's silence.
  double asleep(double waited, double expected) const {
    return std::max(0.0, waited - expected - poll());
  }
  // Between tries at a peer that is not there.
  double retry(double failing_for) const { return std::min(0.01 + failing_for / 8, poll() / 4); }
};

// What a task has done, for its metrics and the report. Any thread may read it.
struct TaskStats {
  std::atomic<uint64_t> step{0};
  std::atomic<uint64_t> examples{0};
  std::atomic<uint64_t> rows{0};
  std::atomic<uint64_t> bytes_sent{0};
  std::atomic<uint64_t> bytes_received{0};
  std::atomic<uint64_t> calls{0};   // Each goes to the servers at once, and waits for them all.
  std::atomic<uint64_t> resent{0};  // Requests whose try got no reply.
  std::atomic<double> loss{0};      // Summed over the examples.
  std::atomic<double> waiting_seconds{0};
  std::atomic<double> serving_seconds{0};

  void CountStep(uint64_t number, const store::StepStats& own) {
    step = number;
    examples += own.examples;
    loss += own.loss;
  }

  // For a server of tables or graphs that has run for so long.
  store::TaskReport OfServer(Role role, double seconds) const {
    return {.role = NameOf(role),
            .pid = getpid(),
            .rows = rows,
            .peak_memory = PeakMemoryBytes(),
            .bytes_sent = bytes_sent,
            .bytes_received = bytes_received,
            .cpu_seconds = store::TaskReport::OwnCpuSeconds(),
            .busy_seconds = serving_seconds,
            .waiting_seconds = std::max(0.0, seconds - serving_seconds)};
  }
};

// One process of a job.
struct TaskConfig {
  TaskName name;
  uint32_t workers = 1;  // At most.
  uint32_t servers = 1;
  uint32_t graph_servers = 0;
  // Set if workers may join and leave.
  std::optional<uint32_t> fewest_workers;
  // Set in async mode: how many steps a worker may be ahead of the slowest.
  std::optional<uint64_t> staleness;
  Timeouts timeouts;

  // Where a server is now, or nothing if that is not yet known. Server 0 coordinates the job.
  // The graph servers are numbered on from the others.
  std::function<std::string(uint32_t server)> address_of;
  // False where an address may be left over from another job.
  bool addresses_are_fixed = true;

  // What must be equal on all tasks that state it: the version, options and input.
  std::map<std::string, std::string> config_fingerprint;
  std::string isa;
  // Tells this process from those that held its place before. Later ones have larger numbers.
  uint64_t incarnation = 1;
  // Marks the job's checkpoints as its own. If it is 0, the tasks agree on one.
  uint64_t job = 0;
  // Whether the workers can start their work again after a task was lost.
  bool can_recover = true;
  table::MemoryPolicy memory;  // Of a server.
  std::function<bool()> is_told_to_stop = InterruptRequested;
};

constexpr table::BucketRange BucketsOf(uint32_t server, uint32_t servers) {
  return {(server * table::kBuckets + servers - 1) / servers,
          ((server + 1) * table::kBuckets + servers - 1) / servers};
}

constexpr uint32_t ServerOf(table::Key key, uint32_t servers) {
  return table::BucketOf(key) * servers / table::kBuckets;
}

}  // namespace rowmill::cluster
