// Starts one task, measures it and stops it.
#pragma once

#include <string>
#include <vector>

#include "base/json_fields.h"
#include "jobs/spec/job_spec.h"

namespace rowmill {
ROWMILL_JSON_FIELDS(ProcessExit, status, reason, was_killed)
}  // namespace rowmill

namespace rowmill::jobs {

// An agent is the process that stands over one task, on the task's host. It talks to the job's
// supervisor on its standard input and output, which srun carries between hosts. Each message is an
// object with one key.
//
//   supervisor        agent
//   reserve      ->   ready, with its host and ports
//   run          ->   started, then reading each second, then exited. `run` may come again.
//   stop         ->   ends the task in good order, and itself
//
// When its input ends, the supervisor is gone. It then kills the task at once.

struct ReserveOrder {
  std::string task;
  std::vector<PortRequest> ports;
  bool may_span_hosts = false;
};
ROWMILL_JSON_FIELDS(ReserveOrder, task, ports, may_span_hosts)

struct ReadyReport {
  std::string host;
  std::string address;  // For other hosts. Empty if the job cannot span hosts, or there is none.
  PortsByLabel ports;
};
ROWMILL_JSON_FIELDS(ReadyReport, host, address, ports)

struct RunOrder {
  std::string command;
  Variables variables;
  std::string folder;
  std::string output_path;
  std::string errors_path;
  double grace_seconds = 0;
};
ROWMILL_JSON_FIELDS(RunOrder, command, variables, folder, output_path, errors_path, grace_seconds)

// Makes this process an agent, until it is told to stop. The task finds the folder of `executable`
// at the end of its PATH, so that its command can say `rowmill` where that is not installed.
void RunTaskAgent(const std::string& executable);

}  // namespace rowmill::jobs
