// A job's images need not hold rowmill, and its user may not be allowed to give a pod rights over
// other pods. So the supervisor stays on the machine that submitted the job, in the background, and
// any command that finds it gone starts another. For a training job it only watches: the Jobs' own
// policies restart, end and delete that.

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "jobs/schedulers/kubernetes/kubectl.h"
#include "jobs/schedulers/kubernetes/manifests.h"
#include "jobs/schedulers/kubernetes/pod_runner.h"
#include "jobs/schedulers/scheduler.h"
#include "jobs/spec/code_folder.h"

namespace rowmill::jobs {
namespace {

// Returns the job's packed code, if it has any.
std::string Prepare(const JobSpec& job, const JobFolder& folder) {
  for (const RoleSpec& role : job.roles) {
    if (Trim(role.image).empty())
      throw InputError("role {} has no image. Name one in the job's file, or with --image",
                       role.name);
  }
  return job.code_folder.empty() ? "" : PackCode(job.code_folder, folder.path());
}

// The job must stay within reach when its user turns kubectl to another cluster or namespace.
void PinContext(JobSpec& job) {
  const Json config =
      Json::parse(RunKubectl(job, {"config", "view", "--output=json"}), nullptr, false);
  const auto is_chosen = [](const std::string& argument) {
    return argument.starts_with("--context") || argument.starts_with("--kubeconfig");
  };
  if (!config.is_object() || std::ranges::any_of(job.scheduler_arguments, is_chosen)) return;
  const std::string current = config.value("current-context", "");
  for (const Json& context : config.value("contexts", Json())) {
    if (context.value("name", "") != current) continue;
    // The user's own flags come later, and win.
    job.scheduler_arguments.insert(
        job.scheduler_arguments.begin(),
        {"--context=" + current,
         "--namespace=" + context.at("context").value("namespace", "default")});
  }
}

// Pods on two nodes would wait for ever for a claim that only one can mount.
bool NeedsOneNode(const JobSpec& job) {
  bool needs_one_node = false;
  for (const std::string& text : job.volumes) {
    const Volume volume(text);
    if (!volume.is_claim()) continue;
    std::string modes;
    try {
      modes = RunKubectl(job, {"get", "persistentvolumeclaim/" + volume.source,
                               "--output=jsonpath={.spec.accessModes}"});
    } catch (const Error&) {
      continue;  // The pods will say what is wrong with it.
    }
    if (modes.find("OncePod") != modes.npos && job.Tasks().size() > 1)
      throw InputError("the claim {} is ReadWriteOncePod, and the job has several pods",
                       volume.source);
    if (modes.find("Many") != modes.npos) continue;
    log::Info("only one node can mount the claim {}, so all the pods will run on one",
              volume.source);
    needs_one_node = true;
  }
  return needs_one_node;
}

class Kubernetes final : public Scheduler {
 public:
  bool has_containers() const override { return true; }

  std::string Describe(JobSpec job, const JobFolder& folder) const override {
    return Manifests(job, 1, Prepare(job, folder));
  }

  // The first attempt starts here, so that a refusal reaches the user.
  void Submit(JobSpec job, const JobFolder& folder, bool /*detach*/) const override {
    const std::string code = Prepare(job, folder);
    Manifests(job, 1, code);  // For its errors, before anything is changed.
    PinContext(job);
    job.needs_one_node = NeedsOneNode(job);
    folder.Create(job, code);
    const Descriptor lock = folder.TryLockSpec();
    JobStatus status = folder.ReadStatus();
    status.state = State::kRunning;
    status.attempt = 1;
    SubmitOrRecordFailure(folder, [&] {
      const std::unique_ptr<Runner> runner = MakePodRunner(job, folder, status);
      try {
        runner->Start();
      } catch (const Error&) {
        try {
          runner->Stop();  // Some of the objects may have been accepted.
        } catch (const Error&) {
          // The cluster cannot be reached, so it has accepted none. The first error says why.
        }
        throw;
      }
    });
    folder.WriteStatus(status);
    StartSupervisor(job, folder, lock, true);
  }

  JobStatus Check(const JobSpec& job, const JobFolder& folder) const override {
    const Descriptor unsupervised = folder.TryLockSpec();
    JobStatus status = folder.ReadStatus();
    if (!IsOver(status.state)) StartSupervisor(job, folder, unsupervised, true);
    return status;
  }

  double check_interval() const override { return 5; }

  std::unique_ptr<Runner> MakeRunner(const JobSpec& job, const JobFolder& folder,
                                     const JobStatus& status) const override {
    return MakePodRunner(job, folder, status);
  }
};

}  // namespace

const Scheduler& KubernetesScheduler() {
  static const Kubernetes kubernetes;
  return kubernetes;
}

}  // namespace rowmill::jobs
