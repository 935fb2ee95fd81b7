// The shell scripts that a job's containers start with.
#pragma once

#include <string>

namespace rowmill::jobs {

// The status of a task whose container was told to stop, whatever its command then did.
inline constexpr int kStoppedStatus = 223;

// Has a line for each role whose tasks get variables: its name as they spell it, its last index,
// what comes before and after the index in a task's host name, its http port, and LABEL=PORTS for
// each label.
inline constexpr const char* kRolesVariable = "ROWMILL_ROLES";
// ROLE:LAST for each such role.
inline constexpr const char* kInstancesVariable = "ROWMILL_INSTANCES";
// How often Kubernetes has replaced the pod without counting a failure.
inline constexpr const char* kFreeRetriesVariable = "ROWMILL_FREE_RETRIES";

// Its arguments are the command, the seconds of grace, and NAME=VALUE for variables whose names a
// shell would drop.
std::string TaskScript();
// Its arguments are the folder and the name of the link to it.
std::string UnpackScript();

}  // namespace rowmill::jobs
