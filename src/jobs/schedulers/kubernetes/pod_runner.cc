#include "jobs/schedulers/kubernetes/pod_runner.h"

#include <fmt/chrono.h>
#include <sys/stat.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/os/clock.h"
#include "base/os/plain_files.h"
#include "base/text.h"
#include "jobs/monitor/pod_probe.h"
#include "jobs/schedulers/kubernetes/kubectl.h"
#include "jobs/schedulers/kubernetes/manifests.h"
#include "jobs/schedulers/kubernetes/pod_listing.h"

namespace rowmill::jobs {
namespace {

constexpr double kOutageTimeout = 300;
constexpr double kPodStopSeconds = 30;  // Beyond the job's grace.
constexpr double kPodTimeout = 3;
constexpr double kLogTimeout = 10;
constexpr double kProbeInterval = 5;
constexpr double kProbeTimeout = 30;
constexpr int kProbesAtOnce = 4;

class PodRunner final : public Runner {
 public:
  PodRunner(const JobSpec& job, const JobFolder& folder, const JobStatus& status)
      : job_(job), folder_(folder), status_(status), watches_(tasks_.size()) {}

  void Start() override {
    folder_.WriteSchedulerId(selector_);
    GiveToJobs(RunKubectl(
        job_,
        {"create", "--filename=-", "--output=jsonpath={.kind} {.metadata.name} {.metadata.uid};"},
        Manifests(job_, status_.attempt, ReadFrom(folder_.PackedCodePath()))));
  }

  std::vector<TaskEvent> Poll() override {
    Sleep(0.1);
    std::vector<TaskEvent> events;
    Probe(events);
    std::erase_if(last_logs_, [](const auto& log) { return log->Poll().has_value(); });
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

  void Stop() override {
    Delete();
    const double deadline = Now() + job_.grace_seconds + kPodStopSeconds;
    try {
      while (List().has_running_pods) {
        if (Now() > deadline) throw Error("their nodes may be down");
        Sleep(list_at_ - Now());
      }
    } catch (const Error& error) {
      log::Warning("the pods of {} are deleted, but not seen to end: {}", selector_, error.what());
    }
    for (Watch& watch : watches_) FinishLog(watch);
  }

 private:
  // Kubernetes then deletes the other objects with the last Job, when its time to live is over.
  void GiveToJobs(const std::string& created) const {
    Json owners = Json::array();
    std::vector<std::string> others;
    for (const std::string_view object : Split(created, ';')) {
      const std::vector<std::string_view> words = Split(object, ' ');
      if (words.size() != 3) continue;
      if (words[0] != "Job") {
        others.push_back(fmt::format("{}/{}", words[0], words[1]));
        continue;
      }
      owners.push_back(
          {{"apiVersion", "batch/v1"}, {"kind", "Job"}, {"name", words[1]}, {"uid", words[2]}});
    }
    const std::string patch = Dump({{"metadata", {{"ownerReferences", owners}}}});
    RunKubectl(job_, WithArguments({"patch", "--type=merge", "--patch=" + patch}, others));
  }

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
    const std::string answer =
        RunKubectl(job_, {"get", "pods,jobs", "--selector=" + selector_, "--output=json"});
    list_at_ = Now() + std::max(0.5, 4 * (Now() - started_at));
    return Listing(answer);
  }

  // What one look at the cluster has found, in the order in which it is to be acted on.
  struct Findings {
    std::vector<TaskEvent>& starts;
    // Which task ended first can decide the job, and many may have since the last look.
    std::multimap<std::string, TaskEvent> exits;
    // These go last, since Kubernetes also deletes a role's pods once its rule is met.
    std::vector<TaskEvent> losses;
  };

  void Compare(const Listing& listing, std::vector<TaskEvent>& events) {
    if (listing.jobs.size() < job_.roles.size())
      return events.push_back(
          {0, Verdict{State::kStopped, "its Jobs were deleted from the cluster"}});
    Findings found{.starts = events};
    for (const auto& [role, job] : listing.jobs) {
      if (job.failure.empty()) continue;
      const bool is_late = job.failure.starts_with("DeadlineExceeded");
      (is_late ? events : found.losses)
          .push_back(
              {0, Verdict{is_late ? State::kStopped : State::kFailed,
                          fmt::format("Kubernetes ended the Job {} ({})", job.name, job.failure)}});
    }
    for (size_t task = 0; task < tasks_.size(); ++task) {
      if (IsOver(status_.tasks[task].state)) continue;
      const int64_t role = tasks_[task].role - job_.roles.data();
      const auto pod = listing.pods.find({role, tasks_[task].index});
      CompareTask(task, listing.jobs.at(role), pod == listing.pods.end() ? nullptr : &pod->second,
                  found);
    }
    for (const auto& [time, exit] : found.exits) events.push_back(exit);
    std::ranges::move(found.losses, std::back_inserter(events));
  }

  void CompareTask(size_t task, const ListedJob& job, const ListedPod* pod, Findings& found) {
    const TaskStatus& known = status_.tasks[task];
    if (pod != nullptr && replaced_.contains(pod->name) && !job.failed.contains(known.index))
      return;
    const bool is_whole = pod != nullptr && pod->disruption.empty();
    if (!is_whole && (job.succeeded.contains(known.index) || job.failed.contains(known.index))) {
      TaskEvent::Exited exit{.reason = "failed, and its pod is gone", .can_run_again = false};
      if (job.succeeded.contains(known.index))
        exit = {.status = 0, .reason = "exited with status 0"};
      found.exits.emplace("", TaskEvent{task, exit});
      return;
    }
    const std::string& watched = watches_[task].pod;
    const bool was_seen = !watched.empty() || known.state == State::kRunning;
    if (pod == nullptr && !was_seen) return ExplainAbsence(task, job, found);
    if (!is_whole)
      return Displace(task, pod, pod == nullptr ? kPodWasDeleted : pod->disruption, found);
    if (pod->displacements != 0 && !job_.tasks_recover)
      return Displace(task, nullptr, "it was replaced", found);
    if (pod->failures > known.retries || (!watched.empty() && watched != pod->name))
      return Restart(task, nullptr, {"has ended", pod->failures}, found);

    Follow(task, *pod, found.starts);
    if (!pod->exit) return;
    const std::optional<int> status = pod->exit->status;
    if (status && IsFreeOfCharge(job_, *status))
      return Displace(task, pod, "it was stopped", found);
    if (status != 0 && (!status || status != job_.hopeless_status) &&
        pod->failures < tasks_[task].role->task_retries)
      return Restart(task, pod, {pod->exit->reason, pod->failures + 1}, found);
    found.exits.emplace(pod->ended_at, TaskEvent{task, *pod->exit});
  }

  void Restart(size_t task, const ListedPod* pod, const TaskEvent::Restarting& restart,
               Findings& found) {
    if (pod != nullptr) replaced_.insert(pod->name);
    // A pod that is being deleted has its last words still to say.
    if (watches_[task].log) last_logs_.push_back(std::move(watches_[task].log));
    watches_[task] = {};
    found.losses.push_back({task, restart});
  }

  // Other programs than rowmill are taken to need all their tasks started again together.
  void Displace(size_t task, const ListedPod* pod, const std::string& how, Findings& found) {
    const TaskStatus& known = status_.tasks[task];
    if (job_.tasks_recover)
      return Restart(task, pod, {fmt::format("lost its pod ({})", how), known.retries}, found);
    found.losses.push_back(
        {task, Verdict{.state = State::kFailed,
                       .reason = fmt::format("the pod of {} was taken away ({})", known.name, how),
                       .is_disruption = true}});
  }

  // Admission tells only the Job's events why it has refused a pod. A quota may have room later.
  void ExplainAbsence(size_t task, const ListedJob& job, Findings& found) {
    if (Now() > refusals_at_ + kPodTimeout) {
      refusals_at_ = Now();
      try {
        refusals_ = LatestEvents(RunKubectl(
            job_, {"get", "events", "--field-selector=reason=FailedCreate", "--output=json"}));
      } catch (const Error&) {
        // This user may not read events.
      }
    }
    const std::string& why = refusals_[job.name];
    if (why.find("violates PodSecurity") != why.npos || why.find("denied") != why.npos)
      return found.losses.push_back(
          {task, Verdict{State::kFailed, "Kubernetes refuses its pods: " + why}});
    if (!why.empty()) found.starts.push_back({task, TaskEvent::Waiting{why}});
  }

  void Follow(size_t task, const ListedPod& pod, std::vector<TaskEvent>& events) {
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
  std::vector<Watch> watches_;
  std::vector<std::unique_ptr<Process>> last_logs_;
  double list_at_ = 0;
  std::optional<double> failing_since_;
  std::set<std::string> replaced_;               // Pods whose ends have been reported as restarts.
  std::map<std::string, std::string> refusals_;  // By Job.
  double refusals_at_ = Now();
  size_t next_probe_ = 0;
};

}  // namespace

std::unique_ptr<Runner> MakePodRunner(const JobSpec& job, const JobFolder& folder,
                                      const JobStatus& status) {
  return std::make_unique<PodRunner>(job, folder, status);
}

}  // namespace rowmill::jobs
