// What --scheduler-arg says of a role's pods. Its other flags are kubectl's.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

struct PodSettings {
  // Throws an InputError for a flag that is not well formed.
  PodSettings(const JobSpec& job, const RoleSpec& role);

  static bool IsForKubectl(const std::string& argument);

  std::map<std::string, std::string> node_selector;
  Json tolerations = Json::array();
  int64_t user = 0;
  std::optional<int64_t> deadline_seconds;
  int64_t seconds_to_live = 7 * 86'400;  // After the Job has ended.
};

}  // namespace rowmill::jobs
