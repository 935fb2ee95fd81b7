// The roles, commands and resources of a job.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fields.h"
#include "base/os/process.h"

namespace rowmill::jobs {

// Every user of a machine can read a process's arguments, but only its owner its variables. So a
// command that holds a secret travels in this variable, and the shell is given this line.
inline constexpr const char* kSecretCommandVariable = "ROWMILL_COMMAND";
inline constexpr const char* kRunSecretCommand =
    R"(eval "unset ROWMILL_COMMAND; $ROWMILL_COMMAND")";

// Names the file in which the chief of a training job leaves its result, as one line of JSON.
inline constexpr const char* kResultFileVariable = "ROWMILL_RESULT_FILE";

// What each task of a role asks for.
struct Resources {
  int64_t cpus = 1;
  int64_t memory_mb = 100;
  int64_t gpus = 0;
  int64_t shared_memory_mb = 64;

  static Resources None() { return {.cpus = 0, .memory_mb = 0, .gpus = 0, .shared_memory_mb = 0}; }
  bool operator==(const Resources&) const = default;
};
ROWMILL_JSON_FIELDS(Resources, cpus, memory_mb, gpus, shared_memory_mb)

struct PortRequest {
  std::string label;
  int64_t count = 1;
  int64_t first = 0;  // 0 for any ports, in no order.
};
ROWMILL_JSON_FIELDS(PortRequest, label, count, first)

using PortsByLabel = std::map<std::string, std::vector<uint16_t>>;

struct RoleSpec {
  std::string name;
  int64_t count = 1;
  std::string command;  // For bash.
  std::string image;
  Resources resources;
  std::vector<PortRequest> ports;
  // The job fails, or succeeds, once so many of the role's tasks have. Empty for never.
  std::optional<int64_t> failures_to_fail = 1;
  std::optional<int64_t> successes_to_succeed;
  // How often a task that fails is run again by itself, before its failure counts.
  int64_t task_retries = 0;
  // Whether the job goes on without a task that is killed or displaced, once its retries are used.
  bool may_leave = false;
  // Under Slurm, the command that starts one task inside the job's allocation. A role that may
  // leave is outside that, and this has its flags for sbatch.
  std::vector<std::string> step;

  // Adds `http` and `ssh`, which OpenPAI gives every task.
  void AddStandardPorts();
};
ROWMILL_JSON_FIELDS_WITH_DEFAULTS(RoleSpec, name, count, command, image, resources, ports,
                                  failures_to_fail, successes_to_succeed, task_retries, may_leave,
                                  step)

struct TaskSpec {
  const RoleSpec* role;
  int64_t index;

  std::string name() const { return role->name + '-' + std::to_string(index); }
};

// A job, whether it came from a file or from flags, and how it is to be run.
struct JobSpec {
  static constexpr int64_t kMaxTasks = 8192;
  static constexpr int64_t kRetryForever = -1;
  static constexpr int64_t kRerunForever = -2;  // After a success too.

  std::string name;
  std::vector<RoleSpec> roles;
  Variables variables;
  // How often the whole job is run again after a failure.
  int64_t retries = 0;
  // How often, over all tasks, one that a signal has killed is run again by itself.
  int64_t killed_task_retries = 0;
  // A task's exit status that no retry would change.
  std::optional<int> hopeless_status;
  // A folder that tasks get a copy of, and start in.
  std::string code_folder;
  bool commands_are_secret = false;
  // Whether a task that is started again finds the others and goes on, as rowmill's own do.
  // Kubernetes then needs no supervisor.
  bool tasks_recover = false;
  // Where these are set, they choose the nodes of the roles that have GPUs, and the queue.
  std::string gpu_type;
  std::string queue;

  std::string id;                    // 16 hex digits, new for each launch.
  std::vector<std::string> program;  // Starts rowmill, for the supervisor and the agents.
  std::string user;
  int64_t user_id = 0;
  std::string launch_folder;  // Where tasks start, without a code folder or a container.
  double grace_seconds = 0;   // From SIGTERM to SIGKILL.
  std::string scheduler;
  std::vector<std::string> scheduler_arguments;
  std::vector<std::string> volumes;
  bool needs_one_node = false;  // For a volume that only one node can mount.
  // For a Kubernetes Secret. They are never stored, so only the first attempt has them.
  Variables secret_variables;

  // Role by role. A task's number is its place in this list, which points into `roles`.
  std::vector<TaskSpec> Tasks() const;
  // What all the tasks ask for together.
  Resources Total() const;
  // The scheduler's arguments for all roles, and those that start with "ROLE:" for this one. Throws
  // an InputError that shows the two examples for one that is no flag of `command`.
  std::vector<std::string> ArgumentsFor(const RoleSpec& role, const char* command,
                                        const char* example, const char* role_example) const;
};
ROWMILL_JSON_FIELDS_WITH_DEFAULTS(JobSpec, name, roles, variables, retries, killed_task_retries,
                                  hopeless_status, code_folder, commands_are_secret, tasks_recover,
                                  gpu_type, queue, id, program, user, user_id, launch_folder,
                                  grace_seconds, scheduler, scheduler_arguments, volumes,
                                  needs_one_node)

// As indented JSON. No line holds only a user's text, so none can end a shell's here-document.
std::string Serialize(const JobSpec& job);
// `source` is for the error message.
JobSpec ParseJobSpec(const std::string& text, const std::string& source);

}  // namespace rowmill::jobs
