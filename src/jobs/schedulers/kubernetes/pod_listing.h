// What the API server says of one attempt's Jobs and pods.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/json_fwd.h"
#include "jobs/schedulers/runner.h"

namespace rowmill::jobs {

inline constexpr const char* kPodWasDeleted = "it was deleted";

struct ListedPod {
  explicit ListedPod(const Json& json);

  std::string name;
  std::string node;
  // The earlier pods of its task that Kubernetes has counted as failures, and that it has not.
  int64_t failures = 0;
  int64_t displacements = 0;
  bool has_started = false;
  std::string waiting;     // Why it has not.
  std::string disruption;  // Why it is being taken away.
  std::optional<TaskEvent::Exited> exit;
  std::string termination_message;
  std::string ended_at;  // In UTC, so that the texts sort.
};

// A Job remembers how its tasks ended after their pods are gone.
struct ListedJob {
  explicit ListedJob(const Json& json);

  std::string name;
  std::set<int64_t> succeeded;
  std::set<int64_t> failed;
  std::string failure;  // Why the Job has failed, if it has.
};

struct Listing {
  // From the output of `kubectl get pods,jobs --output=json`. Throws an Error if it is not that.
  explicit Listing(const std::string& text);

  std::map<int64_t, ListedJob> jobs;  // By role. Those that are being deleted are left out.
  std::map<std::pair<int64_t, int64_t>, ListedPod> pods;  // The latest, by role and index.
  bool has_running_pods = false;
};

// From the output of `kubectl get events --output=json`: each object's latest message, by its name.
std::map<std::string, std::string> LatestEvents(const std::string& text);

}  // namespace rowmill::jobs
