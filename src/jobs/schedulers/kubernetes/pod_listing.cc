#include "jobs/schedulers/kubernetes/pod_listing.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "jobs/schedulers/kubernetes/manifests.h"

namespace rowmill::jobs {
namespace {

// Null if there is nothing at that JSON pointer.
const Json& At(const Json& json, const char* pointer) {
  static const Json kNull;
  const Json::json_pointer path(pointer);
  return json.contains(path) ? json[path] : kNull;
}

std::string TextAt(const Json& json, const char* pointer) {
  const Json& value = At(json, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

int64_t NumberIn(std::string_view text) { return std::atoll(std::string(text).c_str()); }

int64_t Annotation(const Json& pod, const std::string& name) {
  return NumberIn(TextAt(pod, ("/metadata/annotations/batch.kubernetes.io~1" + name).c_str()));
}

std::string Explained(const Json& cause) {
  const std::string message = TextAt(cause, "/message");
  return TextAt(cause, "/reason") + (message.empty() ? "" : ": ") + message;
}

bool IsDeleted(const Json& object) { return !At(object, "/metadata/deletionTimestamp").is_null(); }

// A mesh may add containers of its own, and the statuses are sorted by name.
const Json& StateOfTask(const Json& pod) {
  for (const Json& container : At(pod, "/status/containerStatuses")) {
    if (TextAt(container, "/name") == kTaskContainer) return At(container, "/state");
  }
  return At(pod, "/status/state");
}

// From the likes of "0,3-5".
std::set<int64_t> Indexes(const std::string& ranges) {
  std::set<int64_t> indexes;
  for (const std::string_view range : Split(ranges, ',')) {
    const int64_t last = std::min(NumberIn(range.substr(range.find('-') + 1)), JobSpec::kMaxTasks);
    for (int64_t index = NumberIn(range); index <= last && !range.empty(); ++index)
      indexes.insert(index);
  }
  return indexes;
}

Json ItemsOf(const std::string& text) {
  const Json answer = Json::parse(text, nullptr, false);
  if (!At(answer, "/items").is_array()) throw Error("kubectl did not answer with a list");
  return answer["items"];
}

}  // namespace

ListedPod::ListedPod(const Json& json)
    : name(TextAt(json, "/metadata/name")),
      node(TextAt(json, "/spec/nodeName")),
      failures(Annotation(json, "job-index-failure-count")),
      displacements(Annotation(json, "job-index-ignored-failure-count")) {
  if (IsDeleted(json)) disruption = kPodWasDeleted;
  const Json& state = StateOfTask(json);
  ended_at = TextAt(state, "/terminated/finishedAt");
  termination_message = Trim(TextAt(state, "/terminated/message"));
  has_started = state.contains("running") || state.contains("terminated");
  for (const Json& container : At(json, "/status/initContainerStatuses")) {
    if (waiting.empty()) waiting = Explained(At(container, "/state/waiting"));
  }
  if (waiting.empty()) waiting = Explained(At(state, "/waiting"));
  for (const Json& condition : At(json, "/status/conditions")) {
    const std::string type = TextAt(condition, "/type");
    const bool holds = TextAt(condition, "/status") == "True";
    if (type == "PodScheduled" && !holds) waiting = Explained(condition);
    if (type == "DisruptionTarget" && holds) disruption = Explained(condition);
  }
  if (const Json& code = At(state, "/terminated/exitCode"); code.is_number()) {
    const std::string why = TextAt(state, "/terminated/reason");
    const bool is_plain = why.empty() || why == "Error" || why == "Completed";
    exit = {.status = code.get<int>(),
            .reason = fmt::format("exited with status {}{}", code.get<int>(),
                                  is_plain ? "" : " (" + why + ")"),
            .was_killed = code.get<int>() > ProcessExit::kSignalBase};
  } else if (TextAt(json, "/status/phase") == "Failed") {
    const std::string why = Explained(At(json, "/status"));
    exit = {.reason = fmt::format("could not run{}{}. See: kubectl describe pod {}",
                                  why.empty() ? "" : ": ", why, name)};
  }
  if (exit) exit->can_run_again = false;  // That is for the Job to do.
}

ListedJob::ListedJob(const Json& json)
    : name(TextAt(json, "/metadata/name")),
      succeeded(Indexes(TextAt(json, "/status/completedIndexes"))),
      failed(Indexes(TextAt(json, "/status/failedIndexes"))) {
  for (const Json& condition : At(json, "/status/conditions")) {
    const std::string type = TextAt(condition, "/type");
    // This only says that all its tasks have ended, and some badly. The role's rule may bear that.
    if (TextAt(condition, "/reason") == "FailedIndexes") continue;
    if ((type == "Failed" || type == "FailureTarget") && TextAt(condition, "/status") == "True")
      failure = Explained(condition);
  }
}

Listing::Listing(const std::string& text) {
  for (const Json& item : ItemsOf(text)) {
    const int64_t role = NumberIn(At(item, "/metadata/labels").value(kRoleLabel, ""));
    if (TextAt(item, "/kind") == "Job") {
      if (!IsDeleted(item)) jobs.emplace(role, item);
      continue;
    }
    const ListedPod pod(item);
    has_running_pods |= !pod.exit;
    ListedPod& latest =
        pods.try_emplace({role, Annotation(item, "job-completion-index")}, pod).first->second;
    if (pod.failures + pod.displacements > latest.failures + latest.displacements) latest = pod;
  }
}

std::map<std::string, std::string> LatestEvents(const std::string& text) {
  std::map<std::string, std::string> messages;
  for (const Json& event : ItemsOf(text))
    messages[TextAt(event, "/involvedObject/name")] = TextAt(event, "/message");
  return messages;
}

}  // namespace rowmill::jobs
