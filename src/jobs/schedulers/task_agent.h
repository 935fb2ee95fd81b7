// Starts one task, measures it and stops it.
#pragma once

#include <string>
#include <vector>

#include "jobs/spec/job_spec.h"

namespace rowmill {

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

  static void Fields(auto& self, auto visit) {
    visit("task", self.task);
    visit("ports", self.ports);
    visit("may_span_hosts", self.may_span_hosts);
  }
};

struct RunOrder {
  std::string command;
  Variables variables;
  std::string folder;
  std::string output_path;
  std::string errors_path;
  double grace_seconds = 0;

  static void Fields(auto& self, auto visit) {
    visit("command", self.command);
    visit("variables", self.variables);
    visit("folder", self.folder);
    visit("output_path", self.output_path);
    visit("errors_path", self.errors_path);
    visit("grace_seconds", self.grace_seconds);
  }
};

// Makes this process an agent, until it is told to stop.
void RunTaskAgent();

}  // namespace rowmill
