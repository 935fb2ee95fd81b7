#include "jobs/schedulers/manifests.h"

#include <openssl/evp.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "cluster/task_metrics.h"
#include "jobs/monitor/usage.h"
#include "jobs/spec/code_folder.h"
#include "jobs/spec/pai_variables.h"
#include "jobs/spec/yaml_writer.h"

namespace rowmill::jobs {
namespace {

constexpr const char* kCodePath = "/rowmill/code";
constexpr size_t kCodePartBytes = 900 << 10;  // A ConfigMap holds 1 MiB.
constexpr size_t kMaxCodeParts = 16;
constexpr int64_t kFirstPodPort = 20000;

// Its arguments are the command and the seconds of grace. It has no $( or $$, so that it reads the
// same in the manifest as in the pod.
constexpr const char* kTaskScript = R"(# A server cannot listen on its own name until DNS has it.
for _ in `command -v getent >/dev/null && seq 60`; do
  getent ahosts "$PAI_CURRENT_CONTAINER_IP" >/dev/null && break
  sleep 1
done
shell=`command -v bash || echo sh`
read -r pid _ </proc/self/stat
[ "$pid" = 1 ] || exec "$shell" -c "$1"
# As a container's first process, pass SIGTERM on to all the others and wait for them.
trap : TERM
"$shell" -c "$1" &
wait $!
status=$?
kill -TERM -1 2>/dev/null
for _ in `seq "$2"`; do
  kill -0 -1 2>/dev/null || break
  sleep 1
done
exit $status
)";

// Its arguments are the folder and the name of the link to it.
constexpr const char* kUnpackScript = R"(set -e
cd "$1"
cat /rowmill/packed/part-* | tar -xzf -
[ -z "$2" ] || ln -s . "./$2"
)";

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

struct Volume {
  std::string source;
  std::string path;

  static Volume Parse(const std::string& text) {
    const size_t colon = text.find(":/");
    if (colon == 0 || colon == std::string::npos) {
      throw InputError("--volume is '{}', but must be CLAIM:/PATH or /HOST/PATH:/PATH",
                       Printable(text));
    }
    return {text.substr(0, colon), text.substr(colon + 1)};
  }
};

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
    std::vector<TaskAddress> addresses;
    for (const TaskSpec& task : job.Tasks())
      addresses.push_back(AddressOf(task.role - job.roles.data(), std::to_string(task.index)));
    shared_ = SharedVariables(job, addresses);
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
    if (job_.commands_are_secret) {
      Json commands;
      for (size_t i = 0; i < job_.roles.size(); ++i)
        commands[role_names_[i]] = job_.roles[i].command;
      Add("v1", "Secret", name_, "stringData", commands);
    }
    for (size_t i = 0; i < job_.roles.size(); ++i)
      Add("batch/v1", "Job", role_names_[i], "spec", IndexedJob(i));
    return text_;
  }

 private:
  Json Labels() const { return {{kAttemptLabel, name_}}; }

  void Add(const char* version, const char* kind, const std::string& name, const char* key,
           Json body) {
    text_ += "---\n" + ToYaml({{"apiVersion", version},
                               {"kind", kind},
                               {"metadata", {{"name", name}, {"labels", Labels()}}},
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
    Json spec = {{"completionMode", "Indexed"},
                 {"completions", role.count},
                 {"parallelism", role.count},
                 {"backoffLimitPerIndex", role.task_retries},
                 {"podReplacementPolicy", "Failed"}};
    if (role.failures_to_fail) spec["maxFailedIndexes"] = *role.failures_to_fail - 1;
    if (role.successes_to_succeed)
      spec["successPolicy"]["rules"][0]["succeededCount"] = *role.successes_to_succeed;
    Json labels = Labels();
    labels[kRoleLabel] = std::to_string(number);
    spec["template"] = {{"metadata", {{"labels", labels}}}, {"spec", Pod(number)}};
    return spec;
  }

  Json Pod(size_t number) const {
    const RoleSpec& role = job_.roles[number];
    const auto grace = static_cast<int64_t>(std::ceil(job_.grace_seconds));
    Json amounts = {{"cpu", std::to_string(role.resources.cpus)},
                    {"memory", fmt::format("{}Mi", role.resources.memory_mb)}};
    if (role.resources.gpus != 0) amounts["nvidia.com/gpu"] = std::to_string(role.resources.gpus);
    const std::string command =
        Literal(job_.commands_are_secret ? kRunSecretCommand : role.command);
    Json container = {{"name", kTaskContainer},
                      {"image", role.image},
                      {"command", {"sh", "-c", kTaskScript, "task"}},
                      {"args", Json::array({command, std::to_string(grace)})},
                      {"resources", {{"requests", amounts}, {"limits", amounts}}},
                      {"env", Environment(number)}};
    Json pod = {{"restartPolicy", "Never"},
                {"subdomain", name_},
                {"enableServiceLinks", false},
                {"terminationGracePeriodSeconds", grace}};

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
      const auto [source, path] = Volume::Parse(text);
      const std::string name = fmt::format("volume-{}", mounts.size());
      mounts.push_back(
          source.starts_with('/')
              ? add_volume(name, path, "hostPath", {{"path", source}})
              : add_volume(name, path, "persistentVolumeClaim", {{"claimName", source}}));
      // Relative paths then mean what they did at the launch.
      if ((job_.launch_folder + '/').starts_with(path.ends_with('/') ? path : path + '/'))
        container["workingDir"] = job_.launch_folder;
    }
    if (!job_.code_folder.empty()) {
      mounts.push_back(add_volume("code", kCodePath, "emptyDir", Json::object()));
      container["workingDir"] = kCodePath;
      const Json packed =
          add_volume("packed", "/rowmill/packed", "projected", {{"sources", code_parts_}});
      pod["initContainers"][0] = {{"name", "unpack"},
                                  {"image", role.image},
                                  {"command",
                                   {"sh", "-c", kUnpackScript, "unpack", kCodePath,
                                    Literal(SelfLinkName(job_.code_folder))}},
                                  {"resources", container["resources"]},
                                  {"volumeMounts", Json::array({mounts.back(), packed})}};
    }
    container["volumeMounts"] = std::move(mounts);
    pod["containers"][0] = std::move(container);
    return pod;
  }

  Json Environment(size_t number) const {
    const RoleSpec& role = job_.roles[number];
    Json list = Json::array();
    const auto add_from = [&](const char* name, const char* kind, Json source) {
      list.push_back({{"name", name}, {"valueFrom", {{kind, std::move(source)}}}});
    };
    // Kubernetes would add this one last, where no other could refer to it.
    add_from("JOB_COMPLETION_INDEX", "fieldRef",
             {{"fieldPath", "metadata.annotations['batch.kubernetes.io/job-completion-index']"}});
    if (job_.commands_are_secret)
      add_from(kSecretCommandVariable, "secretKeyRef",
               {{"name", name_}, {"key", role_names_[number]}});

    Variables variables;
    for (const auto& [name, value] : shared_) variables[name] = Literal(value);
    const std::string index = "$(JOB_COMPLETION_INDEX)";
    variables.merge(OwnVariables(role, index, AddressOf(number, index)));
    // A pod cannot see the job's folder, so the runner copies the result there.
    if (variables.contains(kResultFileVariable))
      variables[kResultFileVariable] = kTerminationMessagePath;
    variables.emplace(cluster::kMetricsFolderVariable, "/tmp/rowmill-metrics");
    if (!job_.code_folder.empty()) variables.emplace("PAI_CODE_DIR", kCodePath);
    if (role.resources.gpus == 0) variables.emplace(kVisibleGpus, "");
    for (const auto& [name, value] : variables) list.push_back({{"name", name}, {"value", value}});
    return list;
  }

  const JobSpec& job_;
  const std::string name_;
  std::vector<std::string> role_names_;
  std::vector<PortsByLabel> role_ports_;
  int64_t ports_chosen_ = 0;
  Variables shared_;
  Json code_parts_ = Json::array();
  std::string text_;
};

}  // namespace

std::string AttemptName(const JobSpec& job, int64_t attempt) {
  return fmt::format("{}-{}-{}", Simplified(job.name, 24), job.id.substr(0, 6), attempt);
}

std::string Manifests(const JobSpec& job, int64_t attempt, const std::string& packed_code) {
  return ManifestWriter(job, attempt).Write(packed_code);
}

std::string ManifestKinds(const JobSpec& job) {
  return fmt::format("jobs,services{}{}", job.code_folder.empty() ? "" : ",configmaps",
                     job.commands_are_secret ? ",secrets" : "");
}

}  // namespace rowmill::jobs
