// Writes the Kubernetes objects of a job.
#pragma once

#include <cstdint>
#include <string>

#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// The label that all of an attempt's objects have, and the one that gives a role's number.
inline constexpr const char* kAttemptLabel = "rowmill/attempt";
inline constexpr const char* kRoleLabel = "rowmill/role";
inline constexpr const char* kTaskContainer = "task";
// Kubernetes puts this file of a container that has ended into the pod's status.
inline constexpr const char* kTerminationMessagePath = "/dev/termination-log";

// One of --volume.
struct Volume {
  // Throws an InputError unless it is CLAIM:/PATH or /HOST/PATH:/PATH.
  explicit Volume(const std::string& text);

  bool is_claim() const { return !source.starts_with('/'); }
  // For an absolute path.
  bool Holds(const std::string& file) const {
    return (file + '/').starts_with(path.ends_with('/') ? path : path + '/');
  }

  std::string source;
  std::string path;
};

// Whether Kubernetes starts a task that has ended so again, and counts no failure.
bool IsFreeOfCharge(const JobSpec& job, int exit_status);

// That label's value. Each attempt has its own objects, so a pod on a dead node holds up nothing.
std::string AttemptName(const JobSpec& job, int64_t attempt);

// YAML for a headless Service and an Indexed Job for each role, with ConfigMaps for `packed_code`
// and a Secret for secret commands and variables. The images need only a shell.
std::string Manifests(const JobSpec& job, int64_t attempt, const std::string& packed_code);
// The kinds in those manifests, as kubectl takes them.
std::string ManifestKinds(const JobSpec& job);

}  // namespace rowmill::jobs
