#include "jobs/schedulers/pod_runner.h"

#include <fmt/chrono.h>
#include <sys/stat.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "base/os/clock.h"
#include "base/os/plain_files.h"
#include "base/text.h"
#include "jobs/monitor/pod_probe.h"
#include "jobs/schedulers/kubectl.h"
#include "jobs/schedulers/manifests.h"

namespace rowmill::jobs {
namespace {

constexpr double kOutageTimeout = 300;
constexpr double kPodStopSeconds = 30;  // Beyond the job's grace.
constexpr double kPodTimeout = 20;
constexpr double kLogTimeout = 10;
constexpr double kProbeInterval = 5;
constexpr double kProbeTimeout = 30;
constexpr int kProbesAtOnce = 4;
constexpr const char* kDeleted = "it was deleted";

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

int64_t NumberAt(const Json& json, const char* pointer) {
  return std::atoll(TextAt(json, pointer).c_str());
}

std::string Explained(const Json& cause) {
  const std::string message = TextAt(cause, "/message");
  return TextAt(cause, "/reason") + (message.empty() ? "" : ": ") + message;
}

bool IsDeleted(const Json& object) { return !At(object, "/metadata/deletionTimestamp").is_null(); }

// What the supervisor needs to know of a pod.
struct Pod {
  explicit Pod(const Json& json)
      : name(TextAt(json, "/metadata/name")), node(TextAt(json, "/spec/nodeName")) {
    if (IsDeleted(json)) disruption = kDeleted;
    const Json& state = At(json, "/status/containerStatuses/0/state");
    ended_at = TextAt(state, "/terminated/finishedAt");
    termination_message = Trim(TextAt(state, "/terminated/message"));
    has_started = state.contains("running") || state.contains("terminated");
    waiting = Explained(At(json, "/status/initContainerStatuses/0/state/waiting"));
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
      exit = {code.get<int>(), fmt::format("exited with status {}{}", code.get<int>(),
                                           is_plain ? "" : " (" + why + ")")};
    } else if (TextAt(json, "/status/phase") == "Failed") {
      const std::string why = Explained(At(json, "/status"));
      exit = {std::nullopt, fmt::format("could not run{}{}. See: kubectl describe pod {}",
                                        why.empty() ? "" : ": ", why, name)};
    }
  }

  std::string name;
  std::string node;
  bool has_started = false;
  std::string waiting;
  std::string disruption;
  std::optional<TaskEvent::Exited> exit;
  std::string termination_message;
  std::string ended_at;  // In UTC, so that the texts sort.
};

struct Listing {
  size_t jobs = 0;
  std::map<std::tuple<int64_t, int64_t, int64_t>, Pod>
      pods;  // By role, index and earlier failures.
};

class PodRunner final : public Runner {
 public:
  PodRunner(const JobSpec& job, const JobFolder& folder, const JobStatus& status)
      : job_(job), folder_(folder), status_(status), watches_(tasks_.size()) {}

  void Start() override {
    folder_.WriteSchedulerId(selector_);
    RunKubectl(job_, {"create", "--filename=-"},
               Manifests(job_, status_.attempt, ReadFrom(folder_.PackedCodePath())));
  }

  std::vector<TaskEvent> Poll() override {
    Sleep(0.1);
    std::vector<TaskEvent> events;
    Probe(events);
    if (Now() < list_at_) return events;
    try {
      Compare(List(), events);
      failing_since_.reset();
    } catch (const Error& error) {
      if (!failing_since_) log::Warning("{}; trying again", error.what());
      failing_since_ = failing_since_.value_or(Now());
      if (Now() > *failing_since_ + kOutageTimeout)
        throw Interrupted("the cluster is out of reach. The job goes on unwatched");
    }
    return events;
  }

  // The Job's controller makes the new pod.
  void Rerun(size_t task) override { watches_[task] = {}; }

  void Stop() override {
    Delete();
    const auto is_running = [](const auto& entry) { return !entry.second.exit; };
    const double deadline = Now() + job_.grace_seconds + kPodStopSeconds;
    try {
      while (std::ranges::any_of(List().pods, is_running)) {
        if (Now() > deadline) throw Error("their nodes may be down");
        Sleep(list_at_ - Now());
      }
    } catch (const Error& error) {
      log::Warning("the pods of {} are deleted, but not seen to end: {}", selector_, error.what());
    }
    for (Watch& watch : watches_) FinishLog(watch);
  }

 private:
  // An API server may miss one call, and a job that has succeeded must not fail for that.
  void Delete() const {
    for (int tries_left = 2;; --tries_left) {
      try {
        RunKubectl(job_,
                   {"delete", ManifestKinds(job_), "--selector=" + selector_, "--wait=false"});
        return;
      } catch (const Error&) {
        if (tries_left == 0) throw;
        Sleep(1);
      }
    }
  }

  // The kubectl processes that attend to one task's pod.
  struct Watch {
    std::string pod;
    std::unique_ptr<Process> log;
    double log_alive_at = 0;
    std::unique_ptr<Capture> probe;
    double probed_at = 0;
  };

  Listing List() {
    const double started_at = Now();
    list_at_ = started_at + 1;
    // Pods first: if one is gone because its Job was deleted, the Job is then gone too.
    const Json answer = Json::parse(
        RunKubectl(job_, {"get", "pods,jobs", "--selector=" + selector_, "--output=json"}), nullptr,
        false);
    list_at_ = Now() + std::max(0.5, 4 * (Now() - started_at));
    if (!At(answer, "/items").is_array()) throw Error("kubectl did not answer with a list");
    Listing listing;
    for (const Json& item : answer["items"]) {
      if (TextAt(item, "/kind") == "Job") {
        listing.jobs += IsDeleted(item) ? 0 : 1;
        continue;
      }
      const Json& notes = At(item, "/metadata/annotations");
      listing.pods.emplace(
          std::tuple(std::atoll(At(item, "/metadata/labels").value(kRoleLabel, "").c_str()),
                     NumberAt(notes, "/batch.kubernetes.io~1job-completion-index"),
                     NumberAt(notes, "/batch.kubernetes.io~1job-index-failure-count")),
          item);
    }
    return listing;
  }

  void Compare(const Listing& listing, std::vector<TaskEvent>& events) {
    if (listing.jobs < job_.roles.size())
      return events.push_back(
          {0, Verdict{State::kStopped, "its Jobs were deleted from the cluster"}});
    // Which task ended first can decide the job, and many may have since the last look.
    std::multimap<std::string, TaskEvent> exits;
    std::optional<Verdict> disruption;
    for (size_t task = 0; task < tasks_.size(); ++task) {
      const TaskStatus& known = status_.tasks[task];
      if (IsOver(known.state)) continue;
      const int64_t role = tasks_[task].role - job_.roles.data();
      const auto found = listing.pods.find({role, known.index, known.retries});
      const Pod* pod = found == listing.pods.end() ? nullptr : &found->second;
      const bool was_seen = !watches_[task].pod.empty() || known.state == State::kRunning;
      if (pod != nullptr && pod->disruption.empty()) {
        Follow(task, *pod, events);
        if (pod->exit) exits.emplace(pod->ended_at, TaskEvent{task, *pod->exit});
      } else if (pod != nullptr || was_seen) {
        disruption = Verdict{.state = State::kFailed,
                             .reason = fmt::format("the pod of {} was taken away ({})", known.name,
                                                   pod == nullptr ? kDeleted : pod->disruption),
                             .is_disruption = true};
      } else if (Now() > started_at_ + kPodTimeout) {
        events.push_back({task, TaskEvent::Waiting{"Kubernetes has not made its pod"}});
      }
    }
    for (const auto& [time, exit] : exits) events.push_back(exit);
    // This goes last, since Kubernetes also deletes a role's pods once its rule is met.
    if (disruption) events.push_back({0, *disruption});
  }

  void Follow(size_t task, const Pod& pod, std::vector<TaskEvent>& events) {
    Watch& watch = watches_[task];
    watch.pod = pod.name;
    const bool is_new = status_.tasks[task].state == State::kWaiting;
    if (pod.has_started) {
      if (is_new) events.push_back({task, TaskEvent::Started{pod.node}});
      // A log stream may end shortly before the pod is listed as ended. That is not a broken
      // stream.
      const std::optional<ProcessExit> end = watch.log ? watch.log->Poll() : std::nullopt;
      if (!end) watch.log_alive_at = Now();
      const bool was_cut =
          end && (pod.exit ? end->status != 0 : Now() > watch.log_alive_at + kLogTimeout);
      if (!watch.log || was_cut) CopyLog(task, !is_new);
    }
    if (pod.exit) {
      FinishLog(watch);
      if (job_.variables.contains(kResultFileVariable)) CopyResult(task, pod.termination_message);
    } else if (!pod.has_started) {
      events.push_back({task, TaskEvent::Waiting{pod.waiting}});
    }
  }

  // Kubernetes keeps 4 KiB of a termination message, which the result of a job with many tasks
  // exceeds. The chief also prints its result, so the part that is left finds the whole in its log.
  void CopyResult(size_t task, const std::string& message) const {
    if (message.empty()) return;
    if (Json::accept(message)) return folder_.WriteResult(message);
    const std::string path = folder_.LogPath(status_.tasks[task].name, Stream::kOutput);
    const std::string tail = ReadFrom(path, StartOfLastLines(path, 100, 16 << 20));
    for (const std::string_view line : Split(tail, '\n')) {
      if (line.find(message) != line.npos) folder_.WriteResult(line);
    }
  }

  // Kubernetes keeps both of a container's streams as one.
  void CopyLog(size_t task, bool resume) {
    const std::string path = folder_.LogPath(status_.tasks[task].name, Stream::kOutput);
    std::vector<std::string> words = {"logs", watches_[task].pod, "--container", kTaskContainer,
                                      "--follow"};
    if (struct stat file{}; resume && stat(path.c_str(), &file) == 0 && file.st_size != 0)
      words.push_back(fmt::format("--since-time={:%FT%TZ}", fmt::gmtime(file.st_mtime)));
    watches_[task].log =
        std::make_unique<Process>(ProcessOptions{.arguments = Kubectl(job_, words),
                                                 .output = OpenForAppending(path).get(),
                                                 .errors = STDERR_FILENO});
  }

  static void FinishLog(Watch& watch) {
    for (const double deadline = Now() + kLogTimeout;
         watch.log && !watch.log->Poll() && Now() < deadline;)
      Sleep(0.01);
    watch = {};
  }

  void Probe(std::vector<TaskEvent>& events) {
    int running = 0;
    for (size_t task = 0; task < watches_.size(); ++task) {
      Watch& watch = watches_[task];
      if (!watch.probe) continue;
      if (!watch.probe->is_finished() && Now() < watch.probed_at + kProbeTimeout) {
        ++running;
        continue;
      }
      try {
        events.push_back({task, ParseProbe(std::exchange(watch.probe, nullptr)->Output(0))});
      } catch (const Error&) {
        // The pod has ended, or this user may not exec. The figures are absent.
      }
    }
    for (size_t tried = 0; tried < watches_.size() && running < kProbesAtOnce; ++tried) {
      Watch& watch = watches_[next_probe_++ % watches_.size()];
      if (!watch.log || watch.probe || Now() < watch.probed_at + kProbeInterval) continue;
      watch.probe =
          std::make_unique<Capture>(Kubectl(job_, {"exec", watch.pod, "--container", kTaskContainer,
                                                   "--", "sh", "-c", ProbeScript()}));
      watch.probed_at = Now();
      ++running;
    }
  }

  const JobSpec& job_;
  const JobFolder& folder_;
  const JobStatus& status_;
  const std::vector<TaskSpec> tasks_ = job_.Tasks();
  const std::string selector_ =
      fmt::format("{}={}", kAttemptLabel, AttemptName(job_, status_.attempt));
  const double started_at_ = Now();
  std::vector<Watch> watches_;
  double list_at_ = 0;
  std::optional<double> failing_since_;
  size_t next_probe_ = 0;
};

}  // namespace

std::unique_ptr<Runner> MakePodRunner(const JobSpec& job, const JobFolder& folder,
                                      const JobStatus& status) {
  return std::make_unique<PodRunner>(job, folder, status);
}

}  // namespace rowmill::jobs
