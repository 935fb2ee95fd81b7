#include "jobs/schedulers/kubernetes/manifests.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "cluster/membership/discovery.h"
#include "cluster/task_metrics.h"
#include "jobs/monitor/usage.h"
#include "jobs/schedulers/kubernetes/pod_script.h"
#include "jobs/schedulers/kubernetes/pod_settings.h"
#include "jobs/spec/code_folder.h"
#include "jobs/spec/pai_variables.h"
#include "jobs/spec/yaml_writer.h"

namespace rowmill::jobs {
namespace {

constexpr const char* kCodePath = "/rowmill/code";
constexpr size_t kCodePartBytes = 900 << 10;  // A ConfigMap holds 1 MiB.
constexpr size_t kMaxCodeParts = 16;
constexpr int64_t kFirstPodPort = 20000;

// Kubernetes turns $(NAME) into a variable's value and $$ into $, in arguments and variables.
std::string Literal(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view pair = text.substr(i, 2);
    escaped.append(pair == "$(" || pair == "$$" ? 2 : 1, text[i]);
  }
  return escaped;
}

// As part of a DNS label, which starts with a letter.
std::string Simplified(const std::string& name, size_t limit) {
  std::string text = Lower(name);
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  if (text[0] < 'a') text.insert(0, "x");
  text.resize(std::min(text.size(), limit));
  return text.erase(text.find_last_not_of('-') + 1);
}

std::string Base64(std::string_view bytes) {
  std::string text(4 * ((bytes.size() + 2) / 3) + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

bool IsShellName(const std::string& name) {
  return !IsDigit(name[0]) && std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_';
  });
}

// Meets the `restricted` level of the Pod Security Standards.
void Restrict(int64_t user, Json& pod) {
  pod["securityContext"] = {{"runAsNonRoot", true},
                            {"runAsUser", user},
                            {"runAsGroup", user},
                            {"fsGroup", user},
                            {"fsGroupChangePolicy", "OnRootMismatch"},
                            {"seccompProfile", {{"type", "RuntimeDefault"}}}};
  for (const char* list : {"initContainers", "containers"}) {
    if (!pod.contains(list)) continue;
    pod[list][0]["securityContext"] = {{"allowPrivilegeEscalation", false},
                                       {"capabilities", {{"drop", Json::array({"ALL"})}}}};
  }
}

// In ascending order.
std::vector<int> FreeStatuses(const JobSpec& job) {
  if (job.tasks_recover) return {Displaced::kExitStatus, kStoppedStatus};
  return {kStoppedStatus};
}

Json RuleOnExit(const char* action, const std::vector<int>& statuses) {
  return {{"action", action},
          {"onExitCodes",
           {{"containerName", kTaskContainer}, {"operator", "In"}, {"values", statuses}}}};
}

class ManifestWriter {
 public:
  ManifestWriter(const JobSpec& job, int64_t attempt)
      : job_(job), name_(AttemptName(job, attempt)) {
    // Each pod has its own address, so the tasks of a role can have the same ports.
    for (const RoleSpec& role : job.roles) {
      std::string name = name_ + '-' + Simplified(role.name, 16);
      // Pods add a number to it, so neither name may be the other with numbers added.
      const auto clashes = [&](const std::string& other) {
        return other == name || other.starts_with(name + '-') || name.starts_with(other + '-');
      };
      if (std::ranges::any_of(role_names_, clashes))
        name = fmt::format("{}-{}r", name_, role_names_.size());
      role_names_.push_back(name);
      role_ports_.push_back(ChoosePorts(role));
    }
  }

  std::string Write(std::string_view code) {
    if (code.size() > kMaxCodeParts * kCodePartBytes) {
      throw InputError(
          "codeDir packs to {}, but ConfigMaps can carry {}. Put it in the image or on a --volume",
          FormatBytes(code.size()), FormatBytes(kMaxCodeParts * kCodePartBytes));
    }
    // A pod's name resolves before it is ready, since it must listen on that name.
    Add("v1", "Service", name_, "spec",
        {{"clusterIP", "None"}, {"publishNotReadyAddresses", true}, {"selector", Labels()}});
    for (size_t at = 0; at < code.size(); at += kCodePartBytes) {
      const std::string part = fmt::format("part-{:02}", at / kCodePartBytes);
      Add("v1", "ConfigMap", name_ + '-' + part, "binaryData",
          {{part, Base64(code.substr(at, kCodePartBytes))}});
      code_parts_.push_back({{"configMap", {{"name", name_ + '-' + part}}}});
    }
    Json secrets = job_.secret_variables;
    for (size_t i = 0; i < job_.roles.size() && job_.commands_are_secret; ++i)
      secrets[role_names_[i]] = job_.roles[i].command;
    if (!secrets.empty()) Add("v1", "Secret", name_, "stringData", secrets);
    for (size_t i = 0; i < job_.roles.size(); ++i) {
      Json labels = LabelsOf(i);
      if (!job_.queue.empty()) labels["kueue.x-k8s.io/queue-name"] = job_.queue;
      Add("batch/v1", "Job", role_names_[i], "spec", IndexedJob(i), labels);
    }
    return text_;
  }

 private:
  Json Labels() const { return {{kAttemptLabel, name_}}; }

  Json LabelsOf(size_t role) const {
    return {{kAttemptLabel, name_}, {kRoleLabel, std::to_string(role)}};
  }

  void Add(const char* version, const char* kind, const std::string& name, const char* key,
           Json body, const Json& labels = {}) {
    text_ +=
        "---\n" +
        ToYaml({{"apiVersion", version},
                {"kind", kind},
                {"metadata", {{"name", name}, {"labels", labels.is_null() ? Labels() : labels}}},
                {key, std::move(body)}});
  }

  PortsByLabel ChoosePorts(const RoleSpec& role) {
    const auto is_fixed = [&](int64_t port) {
      return std::ranges::any_of(role.ports, [&](const PortRequest& request) {
        return request.first != 0 && port >= request.first && port < request.first + request.count;
      });
    };
    PortsByLabel ports;
    for (const PortRequest& request : role.ports) {
      for (int64_t i = 0; i < request.count; ++i) {
        int64_t port = request.first + i;
        while (request.first == 0 && is_fixed(port = kFirstPodPort + ports_chosen_++ % 10000))
          continue;
        ports[request.label].push_back(static_cast<uint16_t>(port));
      }
    }
    return ports;
  }

  TaskAddress AddressOf(size_t role, const std::string& index) const {
    return {fmt::format("{}-{}.{}", role_names_[role], index, name_), role_ports_[role]};
  }

  // The rules within a role are Kubernetes's own. Those across roles are the supervisor's.
  Json IndexedJob(size_t number) const {
    const RoleSpec& role = job_.roles[number];
    const PodSettings settings(job_, role);
    Json spec = {
        {"completionMode", "Indexed"},      {"completions", role.count},
        {"parallelism", role.count},        {"backoffLimitPerIndex", role.task_retries},
        {"podReplacementPolicy", "Failed"}, {"ttlSecondsAfterFinished", settings.seconds_to_live}};
    if (settings.deadline_seconds) spec["activeDeadlineSeconds"] = *settings.deadline_seconds;
    Json& rules = spec["podFailurePolicy"]["rules"];
    if (job_.hopeless_status) rules.push_back(RuleOnExit("FailJob", {*job_.hopeless_status}));
    rules.push_back(
        {{"action", "Ignore"},
         {"onPodConditions", Json::array({{{"type", "DisruptionTarget"}, {"status", "True"}}})}});
    rules.push_back(RuleOnExit("Ignore", FreeStatuses(job_)));
    if (role.failures_to_fail && !role.may_leave)
      spec["maxFailedIndexes"] = *role.failures_to_fail - 1;
    if (role.successes_to_succeed)
      spec["successPolicy"]["rules"][0]["succeededCount"] = *role.successes_to_succeed;
    spec["template"] = {{"metadata", {{"labels", LabelsOf(number)}}},
                        {"spec", Pod(number, settings)}};
    return spec;
  }

  Json Pod(size_t number, const PodSettings& settings) const {
    const RoleSpec& role = job_.roles[number];
    const auto grace = static_cast<int64_t>(std::ceil(job_.grace_seconds));
    Json amounts = {{"cpu", std::to_string(role.resources.cpus)},
                    {"memory", fmt::format("{}Mi", role.resources.memory_mb)}};
    if (role.resources.gpus != 0) amounts["nvidia.com/gpu"] = std::to_string(role.resources.gpus);
    const std::string command =
        Literal(job_.commands_are_secret ? kRunSecretCommand : role.command);
    Json container = {{"name", kTaskContainer},
                      {"image", role.image},
                      {"command", {"sh", "-c", TaskScript(), "task"}},
                      {"args", Json::array({command, std::to_string(grace)})},
                      {"resources", {{"requests", amounts}, {"limits", amounts}}}};
    AddVariables(number, settings, container);
    Json pod = {{"restartPolicy", "Never"},
                {"subdomain", name_},
                {"enableServiceLinks", false},
                {"terminationGracePeriodSeconds", grace}};
    if (job_.tasks_recover) pod["automountServiceAccountToken"] = false;
    if (!settings.node_selector.empty()) pod["nodeSelector"] = settings.node_selector;
    if (!settings.tolerations.empty()) pod["tolerations"] = settings.tolerations;
    if (job_.needs_one_node) {
      pod["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0] = {
          {"labelSelector", {{"matchLabels", Labels()}}},
          {"topologyKey", "kubernetes.io/hostname"}};
    }

    // Returns the mount.
    const auto add_volume = [&](const std::string& name, const std::string& path, const char* kind,
                                Json source) {
      pod["volumes"].push_back({{"name", name}, {kind, std::move(source)}});
      return Json{{"name", name}, {"mountPath", path}};
    };
    Json mounts = Json::array(
        {add_volume("shm", "/dev/shm", "emptyDir",
                    {{"medium", "Memory"},
                     {"sizeLimit", fmt::format("{}Mi", role.resources.shared_memory_mb)}})});
    for (const std::string& text : job_.volumes) {
      const Volume volume(text);
      const auto& [source, path] = volume;
      const std::string name = fmt::format("volume-{}", mounts.size());
      mounts.push_back(!volume.is_claim() ? add_volume(name, path, "hostPath", {{"path", source}})
                                          : add_volume(name, path, "persistentVolumeClaim",
                                                       {{"claimName", source}}));
      // Relative paths then mean what they did at the launch.
      if (volume.Holds(job_.launch_folder)) container["workingDir"] = job_.launch_folder;
    }
    if (!job_.code_folder.empty()) {
      mounts.push_back(add_volume("code", kCodePath, "emptyDir", Json::object()));
      container["workingDir"] = kCodePath;
      const Json packed =
          add_volume("packed", "/rowmill/packed", "projected", {{"sources", code_parts_}});
      pod["initContainers"][0] = {{"name", "unpack"},
                                  {"image", role.image},
                                  {"command",
                                   {"sh", "-c", UnpackScript(), "unpack", kCodePath,
                                    Literal(SelfLinkName(job_.code_folder))}},
                                  {"resources", container["resources"]},
                                  {"volumeMounts", Json::array({mounts.back(), packed})}};
    }
    container["volumeMounts"] = std::move(mounts);
    pod["containers"][0] = std::move(container);
    if (settings.user != 0) Restrict(settings.user, pod);
    return pod;
  }

  // What TaskScript makes each task's variables from. Later lines win.
  void DescribeRoles(Variables& variables) const {
    std::string squeezed;
    std::string plain;
    for (const RoleSpec* role : ListedRoles(job_)) {
      const size_t number = role - job_.roles.data();
      std::string line = fmt::format(" {} {}- .{} {}", role->count - 1, role_names_[number], name_,
                                     role_ports_[number].at("http")[0]);
      for (const auto& [label, ports] : role_ports_[number])
        line += fmt::format(" {}={}", label, fmt::join(ports, ","));
      line += '\n';
      plain += role->name + line;
      if (const std::string name = cluster::PaiSpelling(role->name);
          name != role->name && !name.empty())
        squeezed.insert(0, name + line);
      variables[kInstancesVariable] += fmt::format("{}:{} ", role->name, role->count - 1);
    }
    variables[kRolesVariable] = squeezed + plain;
  }

  void AddVariables(size_t number, const PodSettings& settings, Json& container) const {
    const RoleSpec& role = job_.roles[number];
    Json list = Json::array();
    const auto add_from = [&](const std::string& name, const char* kind, Json source) {
      list.push_back({{"name", name}, {"valueFrom", {{kind, std::move(source)}}}});
    };
    // Kubernetes would add this one last, where no other could refer to it.
    add_from("JOB_COMPLETION_INDEX", "fieldRef",
             {{"fieldPath", "metadata.annotations['batch.kubernetes.io/job-completion-index']"}});
    add_from(kFreeRetriesVariable, "fieldRef",
             {{"fieldPath",
               "metadata.annotations['batch.kubernetes.io/job-index-ignored-failure-count']"}});
    for (const auto& [name, value] : job_.secret_variables)
      add_from(name, "secretKeyRef", {{"name", name_}, {"key", name}});
    if (job_.commands_are_secret)
      add_from(kSecretCommandVariable, "secretKeyRef",
               {{"name", name_}, {"key", role_names_[number]}});

    Variables variables;
    for (const auto& [name, value] : JobVariables(job_)) variables[name] = Literal(value);
    DescribeRoles(variables);
    const std::string index = "$(JOB_COMPLETION_INDEX)";
    variables.merge(OwnVariables(role, index, AddressOf(number, index)));
    // A pod cannot see the job's folder, so the runner copies the result there.
    if (variables.contains(kResultFileVariable))
      variables[kResultFileVariable] = kTerminationMessagePath;
    variables.emplace(cluster::kMetricsFolderVariable, "/tmp/rowmill-metrics");
    if (!job_.code_folder.empty()) variables.emplace("PAI_CODE_DIR", kCodePath);
    if (role.resources.gpus == 0) variables.emplace(kVisibleGpus, "");
    // The image has no home for such a user.
    if (settings.user != 0) variables.emplace("HOME", "/tmp");
    for (const auto& [name, value] : variables) {
      IsShellName(name) ? list.push_back({{"name", name}, {"value", value}})
                        : container["args"].push_back(fmt::format("{}={}", name, value));
    }
    container["env"] = std::move(list);
  }

  const JobSpec& job_;
  const std::string name_;
  std::vector<std::string> role_names_;
  std::vector<PortsByLabel> role_ports_;
  int64_t ports_chosen_ = 0;
  Json code_parts_ = Json::array();
  std::string text_;
};

}  // namespace

Volume::Volume(const std::string& text) {
  const size_t colon = text.find(":/");
  if (colon == 0 || colon == std::string::npos) {
    throw InputError("--volume is '{}', but must be CLAIM:/PATH or /HOST/PATH:/PATH",
                     Printable(text));
  }
  source = text.substr(0, colon);
  path = text.substr(colon + 1);
}

bool IsFreeOfCharge(const JobSpec& job, int exit_status) {
  return std::ranges::count(FreeStatuses(job), exit_status) != 0;
}

std::string AttemptName(const JobSpec& job, int64_t attempt) {
  return fmt::format("{}-{}-{}", Simplified(job.name, 24), job.id.substr(0, 6), attempt);
}

std::string Manifests(const JobSpec& job, int64_t attempt, const std::string& packed_code) {
  return ManifestWriter(job, attempt).Write(packed_code);
}

std::string ManifestKinds(const JobSpec& job) {
  return fmt::format("jobs,services{}{}", job.code_folder.empty() ? "" : ",configmaps",
                     job.commands_are_secret || job.tasks_recover ? ",secrets" : "");
}

}  // namespace rowmill::jobs
